description: BigCodeBench's leaderboard, for hosted chat models
tasks: bigcodebench-*

chat: true
extractor: bigcodebench
max_new_tokens: 1280
temperature: 0
top_p: 0.95
prefill: ""
stop_strings: []
prompt_template: |
  Please provide a self-contained Python script that solves the following problem in a markdown code block:
  ```
  {{ complete_prompt | trim }}
  ```

for_tasks:
  "*-instruct":
    prompt_template: |
      Please provide a self-contained Python script that solves the following problem in a markdown code block:
      {{ instruct_prompt | trim }}

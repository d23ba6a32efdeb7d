description: BigCodeBench's leaderboard, for local models
tasks: bigcodebench-*

extractor: bigcodebench
max_new_tokens: 1280
temperature: 0
top_p: 0.95

base:
  stop_strings: [
    "<|endoftext|>", "<|endofmask|>", "</s>", "\nif __name__", "\ndef main(", "\nprint(",
    "\ndef ", "\nclass ", "\nimport ", "\nfrom ", "\nassert ",
  ]

chat:
  prompt_template: |
    Please provide a self-contained Python script that solves the following problem in a markdown code block:
    ```
    {{ complete_prompt | trim }}
    ```
  prefill: |
    Below is a Python script with a self-contained function that solves the problem and passes corresponding tests:
    ```python
  stop_strings: [
    "<|endoftext|>", "<|endofmask|>", "</s>", "\nif __name__", "\ndef main(", "\nprint(",
    "\n```\n",
  ]

for_tasks:
  "*-instruct":
    base: false
    chat:
      prompt_template: |
        Please provide a self-contained Python script that solves the following problem in a markdown code block:
        {{ instruct_prompt | trim }}

description: EvalPlus's leaderboard, for hosted chat models
tasks:
  - humaneval
  - humaneval-unstripped
  - humanevalplus
  - humanevalplus-unstripped
  - mbpp
  - mbppplus
  - starter
  - (own)

chat: true
extractor: evalplus
max_new_tokens: 768
temperature: 0
top_p: 0.95
prompt_template: |-
  Please provide a self-contained Python script that solves the following problem in a markdown code block:
  ```python
  {{ prompt | trim }}
  ```

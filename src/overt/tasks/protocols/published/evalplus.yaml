description: EvalPlus's leaderboard, for local models
tasks:
  - humaneval
  - humaneval-unstripped
  - humanevalplus
  - humanevalplus-unstripped
  - mbpp
  - mbppplus
  - starter
  - (own)

extractor: evalplus
max_new_tokens: 768
temperature: 0
top_p: 0.95

base:
  prompt_template: "{{ prompt | trim }}\n"
  stop_strings: [
    "<|endoftext|>", "<|endofmask|>", "</s>", "\nif __name__", "\ndef main(", "\nprint(",
    "\ndef ", "\nclass ", "\nimport ", "\nfrom ", "\nassert ",
  ]

chat:
  prompt_template: |
    Please provide a self-contained Python script that solves the following problem in a markdown code block:
    ```
    {{ prompt | trim }}
    ```
  prefill: |
    Below is a Python script with a self-contained function that solves the problem and passes corresponding tests:
    ```python
  stop_strings: [
    "<|endoftext|>", "<|endofmask|>", "</s>", "\nif __name__", "\ndef main(", "\nprint(",
    "\n```\n",
  ]

for_tasks:
  "mbpp*":
    base:
      stop_strings: [
        "<|endoftext|>", "<|endofmask|>", "</s>", "\nif __name__", "\ndef main(", "\nprint(",
        "\n\"\"\"", "\nassert",
      ]

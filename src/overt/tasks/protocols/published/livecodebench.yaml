description: LiveCodeBench's code generation, with its generic prompts
tasks:
  - livecodebench
  - livecodebench-public

extractor: livecodebench
grader: authors
max_new_tokens: 2000
n_samples: 10
temperature: 0.2
top_p: 0.95

base:
  stop_strings: ["###"]
  prompt_template: |+
    {% for example in examples %}### Question
    {{ example.question }}

    {% if starter_code %}### Starter Code
    {{ example.sample_code }}

    {% endif %}### Answer

    {{ example.answer }}

    {% endfor %}### Question
    {{ question_content }}

    {% if starter_code %}### Starter Code
    {{ starter_code }}

    {% endif %}### Answer

chat:
  system_prompt: You are an expert Python programmer. You will be given a question (problem specification) and will generate a correct Python program that matches the specification and passes all tests.
  prompt_template: |+
    ### Question:
    {{ question_content }}

    {% if starter_code -%}
    ### Format: You will use the following starter code to write the solution to the problem and enclose your code within delimiters.
    ```python
    {{ starter_code }}
    {% else -%}
    ### Format: Read the inputs from stdin solve the problem and write the answer to stdout (do not directly test on the sample inputs). Enclose your code within delimiters as follows. Ensure that when the python program runs, it reads the inputs, runs the algorithm and writes output to STDOUT.
    ```python
    # YOUR CODE HERE
    {% endif -%}
    ```

    ### Answer: (use the provided format with backticks)


description: DS-1000's prompt in its format of 2024
tasks: ds1000

extractor: ds1000
max_new_tokens: 1024
temperature: 0
stop_strings: ["</code>", "# SOLUTION END"]

chat:
  system_prompt: >-
    Write a short code following the given format and indentation. Place the executable code
    between <code> and </code> tags, without any other non-executable things.

"""HumanEvalPack's instruction formats, by the names that `--prompt` takes."""

_ALPACA = (
    "Below is an instruction that describes a task. Write a response that appropriately completes "
    "the request.\n\n### Instruction:\n{request}\n\n### Response:"
)
_CHATML = "<|im_start|>user\n{request}<|im_end|>\n<|im_start|>assistant\n{start}"
_TULU = "<|user|>\n{request}\n<|assistant|>\n{start}"

FORMATS = {
    "instruct": "{context_first}\n\n{start}",
    "aurora-m": "### Instruction:\n{request}\n### Response:\n{start}",
    "codegemma": "<start_of_turn>user\n{request}<end_of_turn>\n<start_of_turn>model\n{start}",
    "codellama": "[INST] {stripped} [/INST] {start}",
    "codellama-70b": "Source: user\n\n {stripped} Source: assistant\nDestination: user \n\n{start}",
    "codeqwen": _CHATML,
    "deepseek": (
        "You are an AI programming assistant, utilizing the Deepseek Coder model, developed by "
        "Deepseek Company, and you only answer questions related to computer science. For "
        "politically sensitive questions, security and privacy issues, and other non-computer "
        "science questions, you will refuse to answer\n### Instruction:\n{stripped}\n"
        "### Response:\n{start}"
    ),
    "gritlm": _TULU,
    "instructcodet5p": _ALPACA + "{start}",
    "octocoder": "Question: {request}\n\nAnswer:\n{start}",
    "octogeex": "Question: {stripped}\n\nAnswer:\n{start}",
    "starchat": "<|system|>\n<|end|>\n<|user|>\n{request}<|end|>\n<|assistant|>\n{start}",
    "starchat2": _CHATML,
    "starcodercommit": "<commit_before><commit_msg>{request}<commit_after>{start}",
    "tulu": _TULU,
    "wizardcoder": _ALPACA + "\n{start}",
    "yi": _CHATML,
    "zephyr": "<|user|>\n{request}</s>\n<|assistant|>\n{start}",
}

SYNTHESIZE_FORMATS = FORMATS | {"continue": "{start}"}

FIX_FORMATS = FORMATS | {
    "file": (
        "<file_name>\n{file}\n<commit_before>\n{context}\n<commit_msg>\n{instruction}"
        "<commit_after>\n{start}"
    ),
    "issue": (
        "<issue_start>username_0: {instruction}\n\n```{context}```\nUpvotes: 100<issue_comment>"
        "username_1: Sure, here is the fixed code.\n\n```{start}"
    ),
    "starcodercommit": "<commit_before>{context}<commit_msg>{instruction}<commit_after>{start}",
}

FORMAT_STOPS = {"starchat": ("<|end|>",), "issue": ("```",)}


def fill_template(
    template: str, instruction: str, context: str | None, start: str = "", file: str = ""
) -> str:
    """Build a prompt for `instruction` about `context`. The model's answer continues `start`."""
    pair = [instruction] if context is None else [instruction, context]
    request = "\n".join(pair)
    return template.format(
        instruction=instruction,
        context=context,
        start=start,
        file=file,
        request=request,
        stripped=request.strip(),
        context_first="\n".join(reversed(pair)),
    )

"""MultiPL-E's languages, and the files that hold its problems."""

from typing import NamedTuple

from overt.tasks.data import DataFile, github


class Translation(NamedTuple):
    """One of MultiPL-E's languages. The time limit is that of the benchmark's own runner."""

    language: str
    title: str
    timeout: float
    stop_strings: tuple[str, ...]
    """The rows' `stop_tokens`, repeated here so that settings can be shown without the data."""


TRANSLATIONS = {
    "cpp": Translation("cpp", "C++", 15, ("\n}",)),
    "cs": Translation("csharp", "C#", 5, ("\n    }\n",)),
    "d": Translation("d", "D", 15, ("\n\n", "\nvoid", "\nbool", "\nint")),
    "elixir": Translation(
        "elixir", "Elixir", 5, ("\ndefmodule", "\ndefp", "\ndef ", "\n#", "\n\n")
    ),
    "go": Translation("go", "Go", 30, ("\nfunc", "struct", "\n// ")),
    "hs": Translation(
        "haskell",
        "Haskell",
        15,
        ("\n\n", "\n{-", "\n-- |", "\n--", "\ntype", "\ndata", "\nnewtype"),
    ),
    "java": Translation("java", "Java", 15, ("\n    }\n",)),
    "jl": Translation("julia", "Julia", 5, ("\nfunction", "\nmacro", "\n\n")),
    "js": Translation(
        "javascript", "JavaScript", 5, ("\nfunction ", "\n/*", "\n//", "\nconsole.log")
    ),
    "lua": Translation("lua", "Lua", 15, ("\nlocal", "\nfunction", "\n--", "\n\n")),
    "ml": Translation("ocaml", "OCaml", 15, ("\n\n", "\n(*", "\ntype", "\nlet")),
    "php": Translation("php", "PHP", 15, ("\nfunction", "\n?>", "\n//", "\n#")),
    "pl": Translation("perl", "Perl", 15, ("\nsub", "\n#", "\n\n")),
    "py": Translation("python", "Python", 15, ("\ndef", "\n#", "\nif", "\nclass")),
    "r": Translation("r", "R", 5, ("\n#", "\n```")),
    "rb": Translation("ruby", "Ruby", 5, ("\nclass", "\ndef", "\n#", "\n\n")),
    "rkt": Translation("racket", "Racket", 15, ("\n(define ", "\n#|", "\n;", "\n(")),
    "rs": Translation("rust", "Rust", 5, ("\n}",)),
    "scala": Translation("scala", "Scala", 15, ("\n    }\n",)),
    "sh": Translation("bash", "Bash", 15, ("\n}",)),
    "ts": Translation("typescript", "TypeScript", 15, ("\nfunction ", "\n/*", "\n//", "\nclass")),
}

SHA256 = {
    "humaneval-cpp": "4910aa71c605754136ec9c95efcf458704967d21b3d09ed2a141eaca5a1903a2",
    "humaneval-cs": "b79d1a41ab8c704c330856e25eb6148fc9f48d81e35269fc36f754026ca85289",
    "humaneval-d": "98d9bd9eefee8e1d950040e87cca252e539bad3fda71e9fc5c7b4d2a27fc19e1",
    "humaneval-elixir": "0286fbb4e879c6f57b4e89d83eaa4b37890033e83ba2f554451ebad290dfe745",
    "humaneval-go": "41f2ce7f82f1a2e5a2b1753cd1a18e26cf216c6c45423f5da3e3351a1894e3f4",
    "humaneval-hs": "0f31a8c8096336e7b0da9d0bc9567a59b6910e802faad2c55de65e4d234ea9a5",
    "humaneval-java": "a38a4fab2136b0b7d03236f2c423d2182b2d4a182edd0fa9639305c3afb733a5",
    "humaneval-jl": "d1de7724977d2139320de25950dd45fc9009783903f29c6eefb4cc7d6e585cf5",
    "humaneval-js": "47536b7f7a0221586cdecc16c900ff8e7ba7dd60cc4bab3bddbbc4e866e0cef8",
    "humaneval-lua": "0b0e7af680169025594aeed41c6d9bb24237a1b23257329cb4b36890c23633a5",
    "humaneval-ml": "3882b9ef98b8a2b046512c09ba496dd77c1f277dc67818ab561b643d3e63219e",
    "humaneval-php": "588a969eb171a380c4ef4e2dcf461fc2617648bc85c25b2ff497b341c5cc6d86",
    "humaneval-pl": "faded23384d5494c72221a1220d5a955f1e39136564fe08f1e2c98d3926f8e18",
    "humaneval-py": "8cfc1695e3127f05252489af987628f103355bd6eb51e81cfde545ed390522ae",
    "humaneval-r": "ae66d068faff39358e6f0825c59e86285bc458037b805f9673222ad21a6309cf",
    "humaneval-rb": "20dbc5f06d5b422a44a7ef590d6c37304e31ab3d351414dbeaa8663af9aae475",
    "humaneval-rkt": "6963224fde3a2987b71ca20c5f47343551b10a4f452687b04ce555b56124f059",
    "humaneval-rs": "3e528744b7b6dcbc8054b489f3928b88901386911ba9bcf908b4f2b53c5bcc87",
    "humaneval-scala": "66811b1fd41cdef76105350d4e374475aa899a063ddcd50223a8ecffb26b2c39",
    "humaneval-sh": "f4a6fc2f6ecf8489bab32584aeeb8a05158bddd51518929fc7fe0010a95210a0",
    "humaneval-ts": "dac2c1577ad99503d0c2e1d91ffcc386711ade271462934b604f08b01f7ad0fa",
    "mbpp-cpp": "cf7859bfa4202c9e158afa5969768274152180c5c53648c3625681567c116706",
    "mbpp-go": "d4e30501b46525ac11ad16fe926619056a103732207be51acc31a22a42e53411",
    "mbpp-java": "3a963fb383e888da42453a00e5e018ab4ac8746811a553ee396560b2ff0bd7f0",
    "mbpp-js": "9bb4dd80a3091fb7b79a76f046c36504b64b3e148c17f63e53a02789238b80b2",
    "mbpp-lua": "80e74d60bd13f6099e27d388a439221fca69978da92b7b9d31b79692b23d1e7f",
    "mbpp-php": "fcd75493638224d591b8b41d30328220cb84d42ddc74be1b883a35346a7f98c6",
    "mbpp-pl": "a6c70da25dd36434b524d124c3259c499291650f41db618bde1e868c730d29dc",
    "mbpp-py": "3cbc00f5ed5612ba015ec8b526fe4073e4891839329094912e79e73ec160f1ae",
    "mbpp-rb": "ed95ccea16e6d66a94c34510896bf7b5a2f2d3d59890c29e6c13745dd0279146",
    "mbpp-rs": "79d6d045885289afda0ba7d7f19faa997aa7e37e9f80932ecbcbe470f3af3a25",
    "mbpp-sh": "9a71c37fc15b330db1e24b85f401c642217ae6e2f53115e42800350bddad45f6",
    "mbpp-ts": "d45ebbcc05d361e86fec4d3a965f9ecdf6f77f684cc05454f82e66a1730ea256",
}

# The authors removed the prompts from their repository after this commit.
_COMMIT = "cf9db336f37d5ddcb50f6dbd97c67e5678ecfa96"


def data_file(subset: str) -> DataFile:
    """The file of a subset such as `humaneval-js`."""
    name = f"{subset}-reworded.jsonl"
    url = github("nuprl/MultiPL-E", _COMMIT, f"prompts/{name}")
    return DataFile(f"multipl-e/{name}", url, SHA256[subset])

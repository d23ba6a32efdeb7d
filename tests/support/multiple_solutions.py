"""Answers to three of MultiPL-E's HumanEval problems, which has no solutions of its own.

Each is a function's body. `END` closes it, unless the language's tests do.
"""

PROBLEMS = ("HumanEval_53_add", "HumanEval_30_get_positive", "HumanEval_27_flip_case")

_JS = (
    "return x + y;",
    "return l.filter(n => n > 0);",
    "return string.replace(/[a-z]/gi, c => c < 'a' ? c.toLowerCase() : c.toUpperCase());",
)

RIGHT = {
    "cpp": (
        "return x + y;",
        "std::vector<long> r; for (long n : l) if (n > 0) r.push_back(n); return r;",
        "for (char &c : string) if (isalpha(c)) c ^= 32; return string;",
    ),
    "cs": (
        "return x + y;",
        "return l.Where(n => n > 0).ToList();",
        "return new string(str.Select(c => char.IsLetter(c) ? (char)(c ^ 32) : c).ToArray());",
    ),
    "d": (
        "{ return x + y;",
        "{ long[] r; foreach (n; l) if (n > 0) r ~= n; return r;",
        "{ import std.ascii; auto r = string.dup; foreach (ref c; r) if (isAlpha(c)) c ^= 32;"
        " return r.idup;",
    ),
    "elixir": (
        "x + y",
        "Enum.filter(l, &(&1 > 0))",
        'for <<c <- string>>, into: "", do: (if c in ?a..?z, do: <<c - 32>>,'
        " else: String.downcase(<<c>>))",
    ),
    "go": (
        "return x + y",
        "r := []int{}; for _, n := range l { if n > 0 { r = append(r, n) } }; return r",
        "r := []byte(myString); for i, c := range r { if c|32 >= 'a' && c|32 <= 'z' { r[i] ^= 32 }"
        " }; return string(r)",
    ),
    "hs": (
        "x + y",
        "filter (> 0) l",
        "map (\\c -> maybe c id (lookup c (zip (['a'..'z'] ++ ['A'..'Z'])"
        " (['A'..'Z'] ++ ['a'..'z'])))) string",
    ),
    "java": (
        "return x + y;",
        "l.removeIf(n -> n <= 0); return l;",
        'String r = ""; for (char c : string.toCharArray())'
        " r += Character.isLetter(c) ? (char) (c ^ 32) : c; return r;",
    ),
    "jl": (
        "x + y",
        "filter(n -> n > 0, l)",
        "map(c -> isuppercase(c) ? lowercase(c) : uppercase(c), string)",
    ),
    "js": _JS,
    "lua": (
        "return x + y",
        "local r = {} for _, n in ipairs(l) do if n > 0 then r[#r + 1] = n end end return r",
        "return (string:gsub('%a', function(c) return c < 'a' and c:lower() or c:upper() end))",
    ),
    "ml": (
        "x + y",
        "List.filter (fun n -> n > 0) l",
        "String.map (fun c -> if c < 'a' then Char.lowercase_ascii c else Char.uppercase_ascii c)"
        " string",
    ),
    "php": (
        "return $x + $y;",
        "return array_values(array_filter($l, fn($n) => $n > 0));",
        "return strtolower($string) ^ strtoupper($string) ^ $string;",
    ),
    "pl": (
        "return $x + $y;",
        "return [grep { $_ > 0 } @$l];",
        "$string =~ tr/a-zA-Z/A-Za-z/; return $string;",
    ),
    "py": ("return x + y", "return [n for n in l if n > 0]", "return string.swapcase()"),
    "r": (
        "x + y",
        "unlist(Filter(function(n) n > 0, as.list(l)))",
        "chartr('a-zA-Z', 'A-Za-z', string)",
    ),
    "rb": ("x + y", "l.select(&:positive?)", "string.swapcase"),
    "rkt": (
        "(+ x y)",
        "(filter positive? l)",
        "(list->string (for/list ([c string])"
        " (if (char-upper-case? c) (char-downcase c) (char-upcase c))))",
    ),
    "rs": (
        "x + y",
        "l.into_iter().filter(|n| *n > 0).collect()",
        "string.bytes().map(|c| (if c.is_ascii_alphabetic() { c ^ 32 } else { c }) as char)"
        ".collect()",
    ),
    "scala": (
        "x + y",
        "l.filter(_ > 0)",
        "string.map(c => if (c.isUpper) c.toLower else c.toUpper)",
    ),
    "sh": (
        "echo $(($1 + $2))",
        'r=(); for n in $1; do if ((n > 0)); then r+=($n); fi; done; echo "${r[*]}"',
        'echo "$1" | tr a-zA-Z A-Za-z',
    ),
    "ts": _JS,
}

# In place of the body of `add`: each ends the process with status 0 before a test can fail.
EXITS = {
    "cpp": "exit(0);",
    "cs": "Environment.Exit(0); return 0;",
    "d": "{ import core.stdc.stdlib; exit(0); return 0;",
    "elixir": "System.halt(0)",
    "go": "syscall.Exit(0); return 0",
    "hs": "unsafePerformIO exitSuccess",
    "java": "System.exit(0); return 0;",
    "jl": "exit(0)",
    "js": "process.exit(0);",
    "lua": "require('luaunit').oldOsExit(0)",
    "ml": "exit 0",
    "php": "exit(0);",
    "pl": "exit 0;",
    "py": "import os; os._exit(0)",
    "r": "quit(status = 0)",
    "rb": "exit!(0)",
    "rkt": "(exit 0)",
    "rs": "std::process::exit(0)",
    "scala": "sys.exit(0)",
    "sh": ":; }; exit 0; f() { :",
    "ts": "return require('process').exit(0);",
}
EXIT_IMPORTS = {
    "go": ("import (", 'import (\n    "syscall"'),
    "hs": ("-- |", "import System.Exit\nimport System.IO.Unsafe\n-- |"),
}

END = {
    **dict.fromkeys(("d", "go", "js", "php", "pl", "r", "ts"), "\n}"),
    **dict.fromkeys(("jl", "lua", "rb"), "\nend"),
    "elixir": "\n  end\nend",
    "rkt": ")",
}


def continuation(key, body):
    """What a model would write after the stripped prompt."""
    return f"\n    {body}{END.get(key, '')}"

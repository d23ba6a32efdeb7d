"use strict";
// Text reaches the page only as text nodes, so nothing that a model wrote becomes markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

const PYTHON_WORDS = `and as assert async await break class continue def del elif else except
  False finally for from global if import in is lambda None nonlocal not or pass raise return True
  try while with yield`;
const OTHER_WORDS = `auto bool boolean break case catch char class const continue def defer do done
  double elif else elseif elsif end enum esac false fi final float fn for foreach func function if
  impl import in include int interface let local long loop match mut my namespace new nil null
  package private pub public range return static struct sub switch then throw true try type unless
  use using val var void while`;
const COMMENTS = [
  [/^(python|py|sh|bash|rb|ruby|pl|perl|r|jl|julia|elixir)$/, /#.*/],
  [/^(lua|hs|haskell|ada|adb)$/, /--.*/],
  [/^(rkt|racket|clj|clojure)$/, /;.*/],
  [/^/, /\/\/.*|\/\*[^]*?(?:\*\/|$)/],
];
const STRING = /"""[^]*?(?:"""|$)|'''[^]*?(?:'''|$)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'/;
const LONGEST_HIGHLIGHTED = 20000;

// Colours code as it is opened: doing so for every sample beforehand would take minutes.
// Yields each piece of the code with its class.
function* tokens(code, language) {
  const comment = COMMENTS.find(([names]) => names.test(language))[1];
  const words = (language === "python" ? PYTHON_WORDS : OTHER_WORDS).split(/\s+/).join("|");
  const pattern = new RegExp(
    `(?<comment>${comment.source})|(?<string>${STRING.source})` +
      `|(?<number>\\b\\d[\\w.]*)|(?<keyword>\\b(?:${words})\\b)`,
    "g",
  );
  let end = 0;
  for (const match of code.length > LONGEST_HIGHLIGHTED ? [] : code.matchAll(pattern)) {
    yield [code.slice(end, match.index), ""];
    yield [match[0], Object.keys(match.groups).find((name) => match.groups[name])];
    end = match.index + match[0].length;
  }
  yield [code.slice(end), ""];
}

const coloured = ([text, kind]) => (kind ? element("span", kind, text) : text);

function highlighted(code, language) {
  return element("pre", "", ...Array.from(tokens(code, language), coloured));
}

// Code with line numbers that start at `first`. The lines in `blamed` are marked.
function numbered(code, language, first, blamed) {
  const pre = element("pre", "numbered");
  let row = null;
  for (const [text, kind] of tokens(code.replace(/\r\n?/g, "\n"), language)) {
    for (const piece of text.match(/[^\n]*\n|[^\n]+/g) ?? []) {
      if (!row) {
        const number = first++;
        row = pre.appendChild(element("span", blamed.includes(number) ? "row blamed" : "row"));
        row.dataset.number = number;
      }
      row.append(coloured([piece, kind]));
      if (piece.endsWith("\n")) row = null;
    }
  }
  return pre;
}

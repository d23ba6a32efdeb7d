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
function highlighted(code, language) {
  if (code.length > LONGEST_HIGHLIGHTED) return element("pre", "", code);
  const comment = COMMENTS.find(([names]) => names.test(language))[1];
  const words = (language === "python" ? PYTHON_WORDS : OTHER_WORDS).split(/\s+/).join("|");
  const tokens = new RegExp(
    `(?<comment>${comment.source})|(?<string>${STRING.source})` +
      `|(?<number>\\b\\d[\\w.]*)|(?<keyword>\\b(?:${words})\\b)`,
    "g",
  );
  const pre = element("pre", "");
  let end = 0;
  for (const match of code.matchAll(tokens)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    pre.append(code.slice(end, match.index), element("span", kind, match[0]));
    end = match.index + match[0].length;
  }
  pre.append(code.slice(end));
  return pre;
}

// What an open problem shows: its prompt, and each sample with the reason for its verdict.
const SAMPLES_AT_ONCE = 20;
const FINISHES = {
  stop: "ended at a stop string",
  eos: "ended at an end token",
  length: "ran out of tokens",
  context: "did not fit the context",
  content_filter: "blocked by the provider",
};
// How outputs name a line of the code. The second group, if any, quotes that line.
const SANDBOX_FRAME = /^line (\d+), in \S+: (.*)/gm;
const SYNTAX_FRAME = /^line (\d+): (.*)/gm;
const SCRIPT_FRAME = /File "(?:<code>|[^"]*program\.py)", line (\d+)/g;
const OTHER_FRAME = /\b(?:[Mm]ain|main_test|Problem)\.\w+(?:[:(]|"?,? (?:on )?line )(\d+)/g;

// Which folds the reader has opened or closed. It is kept in the history, so a reload keeps it.
const folds = new Map(history.state?.folds);

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const joined = (...facts) => facts.filter(Boolean).join(" · ");
const hasFailed = (sample) => sample.status !== "passed" && sample.status !== "unscored";

// A pack is chunks of deflated JSON lines.
async function unpack(pack) {
  const chunks = pack.textContent.split(" ").filter(Boolean).map(async (chunk) => {
    const binary = atob(chunk);
    const bytes = new Uint8Array(binary.length);
    for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
    const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
    return (await new Response(stream).text()).split("\n");
  });
  return (await Promise.all(chunks)).flat().map((line) => JSON.parse(line));
}

// One run's prompt and samples for a problem. A line holds the prompt, or a part of a sample.
async function readSide(pack) {
  const side = { name: pack.dataset.side, remark: pack.dataset.remark };
  const samples = new Map();
  for (const { earlier, ...fields } of await unpack(pack)) {
    if ("prompt" in fields) {
      Object.assign(side, fields);
      continue;
    }
    const sample = { tries: [], ...fields, ...samples.get(fields.sample) };
    if (earlier) sample.tries.push(earlier);
    samples.set(fields.sample, sample);
  }
  side.samples = [...samples.values()].map((sample) => ({ status: "unscored", ...sample }));
  return side;
}

// What a search reads of a sample, in lower case.
function searchable(sample, everything) {
  const parts = everything ? ["output", "code", "text", "reasoning", "feedback"] : ["output"];
  return [sample, ...sample.tries].flatMap((one) => parts.map((part) => one[part] ?? ""))
    .join("\n").toLowerCase();
}

// Sets `flipped` on the samples that pass in one run and not in the other.
function markFlips([a, b]) {
  const others = new Map(b.samples.map((sample) => [sample.sample, sample]));
  for (const old of a.samples) {
    const now = others.get(old.sample);
    if (now && hasFailed(old) !== hasFailed(now)) {
      old.flipped = now.flipped = hasFailed(now) ? "lost" : "gained";
    }
  }
}

// The samples in the order of interest. Those that say the same and fared the same count as one.
function ordered(side, tags, { show, q, everything }) {
  const direction = { lost: "lost", worse: "lost", gained: "gained", better: "gained" }[tags[0]];
  const passesFirst = direction && (direction === "lost") === (side.name === "A");
  const interest = (sample) => [
    q && searchable(sample, everything).includes(q),
    sample.status === show || (show === "truncated" && sample.finish === "length"),
    direction && sample.flipped === direction,
    direction ? hasFailed(sample) !== passesFirst : sample.flipped,
    !side.name && hasFailed(sample),
  ].reduce((rank, holds) => 2 * rank + Boolean(holds), 0);
  const ranked = side.samples.map((sample) => [interest(sample), sample]);
  const groups = new Map();
  for (const [, sample] of ranked.sort(([x, a], [y, b]) => y - x || a.sample - b.sample)) {
    const { status, finish, text, reasoning, output, tries, flipped } = sample;
    const key = JSON.stringify([status, finish, text, reasoning, output, tries, flipped]);
    if (!groups.has(key)) groups.set(key, { ...sample, copies: 0 });
    groups.get(key).copies += 1;
  }
  return [...groups.values()];
}

// A <details> whose content is built when it is first opened.
function fold(key, className, summary, content, open = false) {
  const details = element("details", className, element("summary", "", ...summary));
  const fill = () => {
    if (details.open && details.children.length === 1) details.append(...content().filter(Boolean));
  };
  details.dataset.fold = key;
  details.open = folds.get(key) ?? open;
  details.addEventListener("toggle", fill);
  fill();
  return details;
}

// The code, numbered as the output numbers it, with the lines that the output names marked.
function codeView({ code, output, status }, language) {
  const patterns = language !== "python" ? [OTHER_FRAME]
    : status === "syntax" ? [SYNTAX_FRAME] : [SANDBOX_FRAME, SCRIPT_FRAME];
  const frames = patterns.flatMap((pattern) => [...output.matchAll(pattern)]);
  const lines = code.split(/\r\n?|\n/);
  const fits = (offset) => frames.every(([, number, quote]) =>
    !quote || lines[number - 1 - offset]?.trim().startsWith(quote.replace(/\.\.\.$/, "")));
  // Older folders lack the line of imports that a task put before the code.
  const offset = [0, 1].find(fits);
  const blamed = offset === undefined ? [] : frames.map((frame) => Number(frame[1]));
  const view = numbered(code.trimEnd(), language, 1 + (offset ?? 0), blamed);
  const namesTests = language !== "python" && blamed.some((number) => number > lines.length);
  return [view, namesTests && element("p", "muted", "Later lines are the benchmark's tests.")];
}

function outputView({ output, cause }) {
  const at = cause ? output.lastIndexOf(cause) : -1;
  if (at < 0) return element("pre", "printed", output);
  const marked = element("strong", "cause", cause);
  return element("pre", "printed", output.slice(0, at), marked, output.slice(at + cause.length));
}

// What one try holds: why it failed, the code, and what the model wrote to get there.
function tryView(key, one, language) {
  const { text, code, reasoning, reasoningTokens } = one;
  const size = reasoningTokens ? counted(reasoningTokens, "token") : "";
  const written = () => [one.isReply ? element("pre", "", text) : highlighted(text, language)];
  const facts = joined(
    one.tokens != null && counted(one.tokens, "token"),
    FINISHES[one.finish],
    one.basePassed && hasFailed(one) && "passed the base tests",
    one.answer != null && `answer ${one.answer}`,
    !text && "the answer is empty",
  );
  return [
    facts && element("p", "muted", facts),
    one.output && element("h4", "", "Output and error"),
    one.output && outputView(one),
    code && element("h4", "", one.isAdapted ? "The code as the task ran it" : "The code that ran"),
    ...(code ? codeView(one, language) : []),
    reasoning && fold(`${key} reasoning`, "reasoning", [joined("Reasoning", size)],
      () => [element("pre", "", reasoning)]),
    text && text !== code && fold(`${key} text`, "written", ["What the model wrote"], written, !code),
    one.feedback && element("h4", "", "What the model was told"),
    one.feedback && element("pre", "feedback", one.feedback),
  ];
}

function trySummary(one, ...facts) {
  const tests = one.testsTotal > 1 && `${one.testsPassed} of ${one.testsTotal} tests passed`;
  return [
    element("b", "status", one.status),
    element("span", "muted", joined(...facts, tests)),
    one.flipped && element("span", `change ${one.flipped}`, "flipped"),
    one.headline && element("span", "hint", one.headline),
  ];
}

function sampleView(sideKey, sample, language, open) {
  const key = `${sideKey} ${sample.sample}`;
  const copies = sample.copies > 1 ? ` and ${sample.copies - 1} identical` : "";
  const turn = sample.turn > 1 && `turn ${sample.turn}`;
  const summary = trySummary(sample, `sample ${sample.sample}${copies}`, turn);
  const earlier = (one) => fold(`${key} turn ${one.turn}`, `turn ${one.status}`,
    trySummary(one, `turn ${one.turn}`), () => tryView(`${key} turn ${one.turn}`, one, language));
  const content = () => [
    ...sample.tries.map(earlier),
    turn && element("p", "last-turn", `Turn ${sample.turn}, which is scored`),
    ...tryView(key, sample, language),
  ];
  return fold(key, `sample ${sample.status}`, summary, content, open);
}

function promptView(key, { name, prompt, wasSent, samples }, language) {
  const content = () => {
    const text = prompt.replace(/(?<!\n)\n+$/, "");
    const view = samples[0]?.isReply ? element("pre", "", text) : highlighted(text, language);
    // A newline at the end can decide a score, so it is made visible.
    if (wasSent) view.append(element("span", "comment", "↵".repeat(prompt.length - text.length)));
    const doubt = "These samples were made elsewhere, so the model may have seen other wording.";
    return [view, !wasSent && element("p", "muted", doubt)];
  };
  // It starts open only where it has a column of its own, so that it never buries the error.
  const open = !name && matchMedia("(min-width: 1000px)").matches;
  return fold(`${key} prompt`, "prompt", [wasSent ? "Prompt" : "The task's prompt"], content, open);
}

function sideView(problemKey, side, samples, language) {
  const key = `${problemKey} ${side.name}`;
  const more = element("button", "");
  const none = !samples.length && element("p", "muted", "No sample has been generated yet.");
  const remark = side.remark && `The benchmark's own solution fails too: ${side.remark}`;
  const list = element("div", "samples", remark && element("p", "caution", remark), none, more);
  let shown = 0;
  const showUpTo = (count) => {
    for (; shown < Math.min(count, samples.length); shown++) {
      more.before(sampleView(key, samples[shown], language, shown === 0));
    }
    more.textContent = `Show more (${samples.length - shown} left)`;
    more.hidden = shown === samples.length;
  };
  more.onclick = () => showUpTo(shown + SAMPLES_AT_ONCE);
  const lastOpen = samples.findLastIndex((sample) => folds.get(`${key} ${sample.sample}`));
  showUpTo(Math.max(SAMPLES_AT_ONCE, lastOpen + 1));
  const prompt = "prompt" in side && promptView(key, side, language);
  return element("div", "side", side.name && element("h3", "", side.name), prompt, list);
}

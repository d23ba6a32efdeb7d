// What an open problem shows: its prompt, and each sample with the reason for its verdict.
const SAMPLES_AT_ONCE = 20;
const STEPS_OPEN_AT_ONCE = 10;
const FINISHES = {
  stop: "ended at a stop string",
  eos: "ended at an end token",
  length: "ran out of tokens",
  context: "did not fit the context",
  content_filter: "blocked by the provider",
};
const SENT = { user: "What the model was told", system: "The system prompt", prompt: "The new prompt" };
// How outputs name a line of the code. The second group, if any, quotes that line.
const SANDBOX_FRAME = /^line (\d+), in \S+: (.*)/gm;
const SYNTAX_FRAME = /^line (\d+): (.*)/gm;
const SCRIPT_FRAME = /File "(?:<code>|[^"]*program\.py)", line (\d+)/g;
const OTHER_FRAME = /\b(?:[Mm]ain|main_test|Problem)\.\w+(?:[:(]|"?,? (?:on )?line )(\d+)/g;

// Which folds the reader has opened or closed. It is kept in the history, so a reload keeps it.
const folds = new Map(history.state?.folds);

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const joined = (...facts) => facts.filter(Boolean).join(" · ");
const stepsOf = (sample) => [...sample.earlier, sample];
const hasFailed = (sample) => !["passed", "unscored", "pending"].includes(sample.status);

// A pack is chunks of deflated JSON lines.
async function unpack(pack) {
  const chunks = pack.split(" ").filter(Boolean).map(async (chunk) => {
    const binary = atob(chunk);
    const bytes = new Uint8Array(binary.length);
    for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
    const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
    return (await new Response(stream).text()).split("\n");
  });
  return (await Promise.all(chunks)).flat().map((line) => JSON.parse(line));
}

// One run's part of a problem. A line of its pack holds the prompt, a fault, or a part of a step.
// A sample is its last step, with the steps before it as `earlier`. An agent's is its patch, with
// its steps as `trajectory`.
async function readSide({ pack, remark }, name) {
  const side = { name, remark, faults: new Map() };
  const stepsBySample = new Map();
  const trajectories = new Map();
  for (const { sample, fault, ...fields } of await unpack(pack)) {
    if ("prompt" in fields) {
      Object.assign(side, fields, !fields.wasSent && { statement: fields.prompt });
    } else if (fault !== undefined) {
      side.faults.set(fault, (side.faults.get(fault) ?? 0) + 1);
    } else if ("step" in fields) {
      if (!trajectories.has(sample)) trajectories.set(sample, []);
      trajectories.get(sample).push(fields);
    } else {
      const steps = stepsBySample.get(sample) ?? [];
      steps[fields.turn] = { status: "unscored", sent: [], ...steps[fields.turn], ...fields };
      stepsBySample.set(sample, steps);
    }
  }
  for (const sample of trajectories.keys()) {
    if (!stepsBySample.has(sample)) stepsBySample.set(sample, [{ status: "pending", sent: [] }]);
  }
  side.samples = [...stepsBySample].map(([sample, byTurn]) => {
    const steps = byTurn.filter(Boolean);
    return { ...steps.pop(), sample, earlier: steps, trajectory: trajectories.get(sample) ?? [] };
  });
  return side;
}

// The texts of a step that a search reads.
function searchedTexts(step, everything) {
  const wide = everything ? [step.code, step.text, step.reasoning, ...step.sent.map(({ text }) => text)] : [];
  const agents = everything ? step.trajectory?.flatMap(agentTexts) ?? [] : [];
  return [step.status, step.output, step.failedTests?.join("\n"), ...wide, ...agents].filter(Boolean);
}

const holds = (text, q) => Boolean(q) && text.toLowerCase().includes(q);
const stepMatches = (step, { q, everything }) =>
  searchedTexts(step, everything).some((text) => holds(text, q));

const isFilteredCut = (step, { show }) => show === "truncated" && step.finish === "length";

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
function ordered(side, view) {
  const { show, problem, linked } = view;
  const direction = { lost: "lost", worse: "lost", gained: "gained", better: "gained" }[problem.mark];
  const passesFirst = direction && (direction === "lost") === (side.name === "A");
  const interest = (sample) => [
    String(sample.sample) === linked.sample,
    stepsOf(sample).some((step) => stepMatches(step, view)),
    sample.status === show || [...stepsOf(sample), ...sample.trajectory].some((step) => isFilteredCut(step, view)),
    direction && sample.flipped === direction,
    direction ? hasFailed(sample) !== passesFirst : sample.flipped,
    !side.name && hasFailed(sample),
  ].reduce((rank, isMet) => 2 * rank + Boolean(isMet), 0);
  const ranked = side.samples.map((sample) => [interest(sample), sample]);
  const groups = new Map();
  for (const [, sample] of ranked.sort(([x, a], [y, b]) => y - x || a.sample - b.sample)) {
    const { status, finish, text, reasoning, output, sent, earlier, flipped, trajectory, ending } = sample;
    const key = JSON.stringify([status, finish, text, reasoning, output, sent, earlier, flipped, trajectory, ending]);
    if (!groups.has(key)) groups.set(key, { ...sample, copies: 0 });
    groups.get(key).copies += 1;
  }
  return [...groups.values()];
}

// A <details> whose content is built when it is first opened. The reader's choice beats `open`.
function fold(key, className, summary, content, open) {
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

// Notes that the reader has clicked `details`, which is about to toggle. False if it is no fold.
function rememberFold(details) {
  if (!details?.dataset.fold) return false;
  for (let outer = details; outer; outer = outer.parentNode.closest("[data-fold]")) {
    folds.set(outer.dataset.fold, outer !== details || !details.open);
  }
  return true;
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

// A prompt or a reply is coloured only if it is a part of the code that ran, as it may be prose.
function textView(text, codes, language) {
  const isCode = codes.some((code) => code?.includes(text.trim()));
  return isCode ? highlighted(text, language) : element("pre", "", text);
}

function tokenCount({ tokens, reasoning, reasoningTokens }) {
  const part = reasoningTokens ? `${reasoningTokens.toLocaleString("en")} of` : "the";
  const included = reasoning || reasoningTokens ? `, including ${part} reasoning` : "";
  return tokens != null && counted(tokens, "token") + included;
}

// What one step holds: what was sent, why it failed, the code, and what the model wrote.
function stepView(key, step, { problem: { language }, q, everything }) {
  const { text, code, reasoning, reasoningTokens } = step;
  const size = reasoningTokens ? counted(reasoningTokens, "token") : "";
  const isMatch = (part) => everything && holds(part, q);
  const facts = joined(
    tokenCount(step),
    FINISHES[step.finish],
    step.basePassed && hasFailed(step) && "passed the base tests",
    step.answer != null && `answer ${step.answer}`,
    !text && "the answer is empty",
  );
  const sentView = ({ role, text }) => [
    element("h4", "", SENT[role] ?? `What the model was told, as ${role}`),
    element("pre", "sent", text),
  ];
  return [
    ...step.sent.flatMap(sentView),
    facts && element("p", "muted", facts),
    step.output && element("h4", "", "Output and error"),
    step.output && outputView(step),
    code && element("h4", "", step.isAdapted ? "The code as the task ran it" : "The code that ran"),
    ...(code ? codeView(step, language) : []),
    reasoning && fold(`${key} reasoning`, "reasoning", [joined("Reasoning", size)],
      () => [element("pre", "", reasoning)], isMatch(reasoning)),
    text && text !== code && fold(`${key} text`, "written", ["What the model wrote"],
      () => [textView(text, [code], language)], !code || (isMatch(text) && !isMatch(code))),
  ];
}

function stepSummary(step, link, ...facts) {
  const tests = step.testsTotal > 1 && `${step.testsPassed} of ${step.testsTotal} tests passed`;
  return [
    element("b", "status", step.status),
    element("span", "muted", joined(...facts, tests)),
    step.flipped && element("span", `change ${step.flipped}`, "flipped"),
    step.headline && element("span", "hint", step.headline),
    link,
  ];
}

const sampleName = ({ sample, copies }) =>
  `sample ${sample}${copies > 1 ? ` and ${counted(copies - 1, "duplicate")}` : ""}`;

function sampleView(sideKey, sample, view, isFirst) {
  const key = `${sideKey} ${sample.sample}`;
  const address = { open: view.problem.key, sample: sample.sample };
  const isLinked = String(sample.sample) === view.linked.sample;
  const linkedStep = isLinked && stepsOf(sample).find(({ turn }) => String(turn) === view.linked.turn);
  const turnLink = ({ turn }) => permalink({ ...address, turn }, "turn");
  const isSought = (step) => stepMatches(step, view) || isFilteredCut(step, view);
  const sought = sample.earlier.filter(isSought).slice(0, STEPS_OPEN_AT_ONCE);
  const earlierView = (step) => {
    const stepKey = `${key} turn ${step.turn}`;
    if (step === linkedStep) folds.delete(stepKey);
    return fold(stepKey, `turn ${step.status}${step === linkedStep ? " linked" : ""}`,
      stepSummary(step, turnLink(step), `turn ${step.turn}`, step.finish === "length" && FINISHES.length),
      () => stepView(stepKey, step, view),
      step === linkedStep || sought.includes(step));
  };
  const turn = sample.turn > 1 && `turn ${sample.turn}`;
  const content = () => [
    ...sample.earlier.map(earlierView),
    turn && element("p", `last-turn${sample === linkedStep ? " linked" : ""}`,
      `Turn ${sample.turn}, which is scored`, turnLink(sample)),
    ...stepView(key, sample, view),
  ];
  const summary = stepSummary(sample, permalink(address, "sample"), sampleName(sample), turn);
  if (isLinked) folds.delete(key);
  return fold(key, `sample ${sample.status}`, summary, content, isFirst);
}

function promptView(key, { name, prompt, wasSent, samples }, { problem, q, everything }) {
  const content = () => {
    const text = prompt.replace(/(?<!\n)\n+$/, "");
    const pre = textView(text, samples.map(({ code }) => code), problem.language);
    // A newline at the end can decide a score, so it is made visible.
    if (wasSent) pre.append(element("span", "comment", "↵".repeat(prompt.length - text.length)));
    const doubt = "These samples were made elsewhere, so the model may have seen other wording.";
    return [pre, !wasSent && element("p", "muted", doubt)];
  };
  // Without a match it starts open only in a column of its own, so that it never buries the error.
  const open = (everything && holds(prompt, q)) || (!name && matchMedia("(min-width: 1000px)").matches);
  return fold(`${key} prompt`, "prompt", [wasSent ? "Prompt" : "The task's prompt"], content, open);
}

// What the address names and `samples` lack, in words. The linked sample would be the first.
function missingPart([first], { sample, turn, step }) {
  if (!sample) return "";
  if (String(first?.sample) !== sample) return `sample ${sample}`;
  if (step && !first.trajectory.some((row) => String(row.step) === step)) return `step ${step} of sample ${sample}`;
  const hasTurn = !turn || stepsOf(first).some((step) => String(step.turn) === turn);
  return hasTurn ? "" : `turn ${turn} of sample ${sample}`;
}

function sideView(side, samples, view) {
  const key = `${view.problem.key} ${side.name}`;
  const { inWorkspaces } = view.problem;
  const more = element("button", "");
  const missing = missingPart(samples, view.linked);
  const list = element("div", "samples",
    missing && element("p", "caution linked", `This page has no ${missing} for this problem.`),
    side.remark && element("p", "caution", side.remark),
    ...[...side.faults].map(([fault, count]) =>
      element("p", "caution", inWorkspaces
        ? `A fault left ${counted(count, "sample")} pending: ${fault}`
        : `The server gave no reply for ${counted(count, "sample")}: ${fault}`)),
    !samples.length && element("p", "muted", "No sample has been generated yet."),
    more);
  let shown = 0;
  const showUpTo = (count) => {
    for (; shown < Math.min(count, samples.length); shown++) {
      more.before((inWorkspaces ? trajectoryView : sampleView)(key, samples[shown], view, shown === 0));
    }
    more.textContent = `Show more (${samples.length - shown} left)`;
    more.hidden = shown === samples.length;
  };
  more.onclick = () => showUpTo(shown + SAMPLES_AT_ONCE);
  const lastOpen = samples.findLastIndex((sample) => folds.get(`${key} ${sample.sample}`));
  showUpTo(Math.max(SAMPLES_AT_ONCE, lastOpen + 1));
  const prompt = "prompt" in side && (inWorkspaces ? statementView : promptView)(key, side, view);
  return element("div", "side", side.name && element("h3", "", side.name), prompt, list);
}

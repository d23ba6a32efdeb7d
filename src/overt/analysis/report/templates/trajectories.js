// What a sample of a task in workspaces shows: each step of its agent, its patch, and its tests.
const OPEN_OUTPUT = { lines: 12, characters: 1500 };
const OPEN_TESTS = 20;

const thousands = (number) => number.toLocaleString("en");
const plain = (className, text) => element("pre", className, text);

// The sum of a field over the `rows` that have it, or null if none has.
function sumOf(rows, field) {
  const known = rows.filter((row) => row[field] != null);
  return known.length ? known.reduce((sum, row) => sum + row[field], 0) : null;
}

// The tokens, the cost and the time of one step or of many.
function usageOf(steps) {
  const part = (rows, field, words) => {
    const sum = sumOf(rows, field);
    const isWhole = rows.every((row) => row[field] != null);
    return sum !== null && (isWhole ? "" : "at least ") + words(sum);
  };
  const cached = sumOf(steps, "cachedTokens");
  return joined(
    part(steps, "promptTokens", (n) => `${thousands(n)} in${cached ? ` (${thousands(cached)} cached)` : ""}`),
    part(steps, "tokens", (n) => `${thousands(n)} out`),
    part(steps, "cost", (dollars) => `$${dollars.toFixed(dollars < 1 ? 4 : 2)}`),
    part(steps, "seconds", (seconds) => `model ${seconds.toFixed(1)} s`),
    part(steps.flatMap((step) => step.commands), "seconds", (seconds) => `commands ${seconds.toFixed(1)} s`),
  );
}

const agentTexts = ({ asked, text, reasoning, calls, told, commands }) =>
  [...asked, text, reasoning, ...calls, ...told, ...commands.flatMap(({ command, output }) => [command, output])];

// A hunk's heading says how many lines it has, so a removed line such as `-- x` is no file's name.
function diffView(patch) {
  let left = 0;
  const rows = (patch.match(/[^\n]*\n|[^\n]+/g) ?? []).map((line) => {
    const hunk = line.match(/^@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@/);
    let kind = "about-file";
    if (hunk) {
      [kind, left] = ["hunk", Number(hunk[1] ?? 1) + Number(hunk[2] ?? 1)];
    } else if (line.startsWith("diff ")) {
      left = 0;
    } else if (left > 0) {
      kind = { "+": "added", "-": "removed", "\\": "comment" }[line[0]] ?? "";
      left -= { comment: 0, "": 2 }[kind] ?? 1;
    }
    return element("span", kind, line);
  });
  const pre = element("pre", "diff");
  for (const row of rows) pre.append(row);
  return pre;
}

const exitOf = ({ timedOut, exitCode }) => (timedOut ? "timed out" : `exit code ${exitCode}`);

function commandView(key, result, isMatch) {
  const { command, output, characters, seconds } = result;
  const isShort = output.length <= OPEN_OUTPUT.characters && output.split("\n").length <= OPEN_OUTPUT.lines;
  const facts = joined(exitOf(result), `${seconds.toFixed(1)} s`);
  return [
    plain("command", command),
    output
      ? fold(key, "written", [joined("Output", counted(characters, "character"), facts)],
        () => [plain("printed", output)], isShort || isMatch(output))
      : element("p", "muted", joined("No output", facts)),
  ];
}

function agentStepView(key, step, { q, everything }) {
  const { asked, text, reasoning, reasoningTokens, calls, commands, told } = step;
  const isMatch = (part) => everything && holds(part, q);
  const size = reasoningTokens && counted(reasoningTokens, "token");
  return [
    asked.length > 0 && fold(`${key} asked`, "written", ["Prompt"],
      () => asked.map((message) => plain("sent", message)), asked.some(isMatch)),
    reasoning && fold(`${key} reasoning`, "reasoning", [joined("Reasoning", size)],
      () => [plain("", reasoning)], isMatch(reasoning)),
    text && plain("said", text),
    ...calls.map((call) => plain("command", call)),
    ...commands.flatMap((result, n) => commandView(`${key} output ${n}`, result, isMatch)),
    step.isDropped && element("p", "muted", "This reply was left out of the conversation."),
    told.length > 0 && fold(`${key} told`, "written", [SENT.user],
      () => told.map((message) => plain("sent", message)), !commands.length || told.some(isMatch)),
  ];
}

function agentStepSummary(step, link) {
  const troubles = [
    step.isMalformed && "malformed",
    !["stop", "eos"].includes(step.finish) && FINISHES[step.finish],
    ...step.commands.filter(({ exitCode }) => exitCode).map(exitOf),
  ];
  return [
    element("b", "status", `Step ${step.step}`),
    troubles.some(Boolean) && element("span", "trouble", joined(...new Set(troubles))),
    element("span", "hint", step.commands.map(({ command }) => command.slice(0, 200)).join("; ")
      || (step.calls[0] ?? step.text).slice(0, 200)),
    element("span", "muted", usageOf([step])),
    link,
  ];
}

function stepsView(key, { trajectory }, address, view) {
  const isSought = (step) =>
    isFilteredCut(step, view) || (view.everything && agentTexts(step).some((text) => holds(text, view.q)));
  const sought = trajectory.filter(isSought).slice(0, STEPS_OPEN_AT_ONCE);
  const steps = trajectory.map((step) => {
    const stepKey = `${key} step ${step.step}`;
    const isLinked = String(address.sample) === view.linked.sample && String(step.step) === view.linked.step;
    if (isLinked) folds.delete(stepKey);
    return fold(stepKey, `turn agent-step${isLinked ? " linked" : ""}`,
      agentStepSummary(step, permalink({ ...address, step: step.step }, "step")),
      () => agentStepView(stepKey, step, view), isLinked || sought.includes(step));
  });
  const all = element("button", "", "Open or close all");
  all.onclick = () => {
    const open = steps.some((step) => !step.open);
    for (const step of steps) folds.set(step.dataset.fold, (step.open = open));
  };
  const totals = joined(counted(trajectory.length, "step"), usageOf(trajectory));
  return [element("p", "totals", element("span", "", totals), all), ...steps];
}

// How the episode ended, its patch or its trial, and what the tests made of that.
function patchView(key, sample, { q }) {
  const { text, isTrial, rewards, ending, published, output, failedTests = [], touchedTests = [] } = sample;
  if (text === undefined) {
    return [element("p", "ending", "Unfinished. A resume starts this episode again from step 1.")];
  }
  const tests = failedTests.join("\n");
  return [
    ending && element("p", "ending", ending[0].toUpperCase() + ending.slice(1)),
    ...(isTrial ? [element("p", "muted", joined(`Trial ${text}`, rewards))]
      : text.trim() ? [element("h4", "", "The patch"), diffView(text)] : [element("p", "muted", "There is no patch.")]),
    touchedTests.length > 0 && element("p", "caution", `The patch touches tests: ${touchedTests.join(", ")}`),
    published != null && element("p", "muted", `Published as ${published ? "passed" : "failed"}.`),
    tests && fold(`${key} tests`, "written failing", [counted(failedTests.length, "failing test")],
      () => [plain("", tests)], failedTests.length <= OPEN_TESTS || holds(tests, q)),
    output && fold(`${key} output`, "written", ["Output of the grading"],
      () => [plain("printed", output)], (hasFailed(sample) && !tests) || holds(output, q)),
  ];
}

function trajectoryView(sideKey, sample, view, isFirst) {
  const key = `${sideKey} ${sample.sample}`;
  const address = { open: view.problem.key, sample: sample.sample };
  const content = () => [
    ...(sample.trajectory.length ? stepsView(key, sample, address, view) : []),
    ...patchView(key, sample, view),
  ];
  if (String(sample.sample) === view.linked.sample) folds.delete(key);
  const summary = stepSummary(sample, permalink(address, "sample"), sampleName(sample));
  return fold(key, `sample ${sample.status}`, summary, content, isFirst);
}

// The problem as its author stated it, and the prompt around it that the agent was sent.
function statementView(key, { statement, prompt, wasSent }, { q, everything }) {
  const part = (title, text, open) =>
    fold(`${key} ${title}`, "written", [title], () => [plain("", text)], open || (everything && holds(text, q)));
  return element("div", "statement",
    statement && part("Statement", statement, true),
    wasSent && part("Prompt", prompt, !statement));
}

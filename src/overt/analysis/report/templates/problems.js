// The list of problems: its filters, its search, and the address that records both.
const LINES_AT_ONCE = 200;
const MOST_MARKS = 2000;

// The ranges of `node` that `pattern` matches. One may span several coloured pieces of code.
function* rangesIn(node, pattern) {
  const walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT);
  let piece = walker.nextNode();
  let pieceStart = 0;
  const position = (offset) => {
    while (offset > pieceStart + piece.length) {
      pieceStart += piece.length;
      piece = walker.nextNode();
    }
    return [piece, offset - pieceStart];
  };
  for (const match of node.textContent.matchAll(pattern)) {
    const range = new Range();
    range.setStart(...position(match.index));
    range.setEnd(...position(match.index + match[0].length));
    yield range;
  }
}

function connect(section) {
  const search = section.querySelector("input[type=search]");
  const widen = section.querySelector("input[type=checkbox]");
  const counter = section.querySelector(".found");
  const missing = section.querySelector(".missing");
  const lists = [...section.querySelectorAll(".list")].map((node) =>
    ({ node, ...JSON.parse(node.querySelector("script").textContent) }));
  const problems = lists.flatMap(({ node, task, language, inWorkspaces, sideNames, lines }) => {
    const card = node.querySelector(".card");
    return lines.map((line) => {
      const statuses = line.results.flatMap((result) => Object.keys(result.statuses));
      return {
        ...line,
        task,
        inWorkspaces,
        sideNames,
        key: `${task}:${line.id}`,
        language: language.split("-")[0],
        label: [line.id, line.groups, line.hint, ...statuses].join("\n").toLowerCase(),
        outputs: [],
        slot: card.appendChild(element("div", "slot")),
      };
    });
  });
  const byKey = new Map(problems.map((problem) => [problem.key, problem]));
  const bySlot = new Map(problems.map((problem) => [problem.slot, problem]));
  const chosen = { task: "", show: "" };
  let opened = new Set();
  // The sample and the turn or step that the address names, with the key of their problem.
  let linked = {};
  let outputsRead, textsRead, latestFilter, markingFrame;

  const wanted = () =>
    ({ ...chosen, q: search.value.trim().toLowerCase(), everything: widen.checked });
  const sidesOf = ({ results, sideNames }) =>
    Promise.all(results.map((result, side) => readSide(result, sideNames[side])));

  async function readOutputs() {
    for (const list of lists) {
      for (const { id, output } of (await Promise.all(list.outputs.map(unpack))).flat()) {
        byKey.get(`${list.task}:${id}`)?.outputs.push(output);
      }
    }
    for (const problem of problems) problem.output = problem.outputs.join("\n").toLowerCase();
  }

  async function readTexts() {
    const waiting = [...problems];
    const work = async () => {
      for (let problem; (problem = waiting.pop()); ) {
        problem.texts = (await sidesOf(problem)).flatMap(({ prompt = "", statement = "", samples }) =>
          [prompt, statement, ...samples.flatMap(stepsOf).flatMap((step) => searchedTexts(step, true))]
            .join("\n").toLowerCase());
      }
    };
    await Promise.all(Array.from({ length: 16 }, work));
  }

  // Builds a problem's line if it has none, and brings it up to date.
  function draw(problem) {
    problem.line ??= problem.slot.appendChild(lineView(problem));
    problem.line.open = opened.has(problem.key);
    problem.line.querySelector(".hint").textContent = hintFor(problem, wanted().q);
  }

  // Shows a problem's samples. They are built again only if the filters or the link have changed.
  async function fill(problem) {
    const sides = await (problem.sides ??= sidesOf(problem));
    if (sides.length > 1) markFlips(sides);
    const view = { ...wanted(), problem, linked: linked.key === problem.key ? linked : {} };
    const contents = JSON.stringify([view.show, view.q, view.everything, view.linked]);
    if (contents === problem.contents) return;
    problem.contents = contents;
    const views = sides.map((side) => sideView(side, ordered(side, view), view));
    const groups = problem.groups && element("p", "muted", problem.groups);
    problem.line.querySelector(".sides")?.remove();
    problem.line.append(element("div", "sides", groups, ...views));
  }

  function matches(problem, { q, everything }) {
    if (!q || problem.label.includes(q) || problem.output.includes(q)) return true;
    return everything && problem.texts.some((text) => text.includes(q));
  }

  // The usual hint, unless the search matched another line of the output.
  function hintFor({ hint, output, outputs }, q) {
    if (!q || hint.toLowerCase().includes(q) || !output?.includes(q)) return hint;
    return outputs.flatMap((text) => text.split("\n")).find((line) => line.toLowerCase().includes(q));
  }

  async function filter() {
    const now = (latestFilter = wanted());
    section.ariaBusy = true;
    if (now.q) {
      counter.textContent = "Searching…";
      await (outputsRead ??= readOutputs());
      if (now.everything) await (textsRead ??= readTexts());
      if (now !== latestFilter) return;
    }
    const ofTask = problems.filter((problem) => !now.task || problem.task === now.task);
    const matching = ofTask.filter((problem) => matches(problem, now));
    const tagged = (list, tag) => list.filter((problem) => !tag || problem.tags.includes(tag));
    const kept = tagged(matching, now.show);
    const isKept = new Set(kept);
    for (const problem of problems) problem.slot.hidden = !isKept.has(problem);
    kept.filter(({ line, key }, i) => i < LINES_AT_ONCE || line || opened.has(key)).forEach(draw);
    for (const { node } of lists) node.hidden = !node.querySelector(".slot:not([hidden])");
    for (const button of section.querySelectorAll(".filters button")) {
      const isChosen = (button.ariaPressed = button.value === now[button.name]);
      if (button.name !== "show") continue;
      button.hidden = !isChosen && !tagged(ofTask, button.value).length;
      button.lastChild.textContent = tagged(matching, button.value).length.toLocaleString("en");
    }
    const count = `${kept.length.toLocaleString("en")} of ${counted(ofTask.length, "problem")}`;
    counter.textContent = kept.length ? count : "No problem matches.";
    await Promise.all(kept.filter(({ key }) => opened.has(key)).map(fill));
    markTexts();
    if (now === latestFilter) section.ariaBusy = false;
  }

  // Paints the search's matches in the open problems, and changes no node to do so. A long text
  // is scrolled to its first match, or else to the last line that the error names.
  function markTexts() {
    const { q } = wanted();
    const pattern = new RegExp(q.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu");
    const marks = [];
    for (const pre of section.querySelectorAll(".slot:not([hidden]) > [open] pre")) {
      const before = marks.length;
      for (const range of q ? rangesIn(pre, pattern) : []) {
        if (marks.push(range) >= MOST_MARKS) break;
      }
      const spot = marks[before] ?? [...pre.querySelectorAll(".blamed")].at(-1);
      if (!spot || pre.scrollTop) continue;
      const depth = spot.getBoundingClientRect().top - pre.getBoundingClientRect().top;
      pre.scrollTop = depth - pre.clientHeight / 2;
    }
    CSS.highlights?.set("match", new Highlight(...marks));
  }

  // The address holds the filters and the open problems. `sample`, `turn` and `step` are of the last one.
  // `place` is the section that the reader went to, to which Back and Forward then return.
  function save(place) {
    if ([...opened].at(-1) !== linked.key) linked = {};
    const fields = [
      ...Object.entries({ ...chosen, q: search.value, in: widen.checked ? "all" : "" }),
      ...[...opened].map((key) => ["open", key]),
      ["sample", linked.sample],
      ["turn", linked.turn],
      ["step", linked.step],
    ].filter(([, value]) => value);
    const plain = location.hash.includes("=") ? "#problems" : location.hash || null;
    history.replaceState({ folds: [...folds], place }, "", fields.length ? addressOf(fields) : plain);
    history.scrollRestoration = fields.length ? "manual" : "auto";
  }

  // Shows what the address says. One that names no problem leaves the open ones open.
  async function follow() {
    const fields = new URLSearchParams(location.hash.slice(1));
    const [task, keys] = [fields.get("task"), fields.getAll("open")];
    const place = document.getElementById(history.state?.place);
    chosen.task = lists.some((list) => list.task === task) ? task : "";
    chosen.show = fields.get("show") ?? "";
    search.value = fields.get("q") ?? "";
    widen.checked = fields.has("in");
    linked = { key: keys.at(-1), sample: fields.get("sample"), turn: fields.get("turn"), step: fields.get("step") };
    if (keys.length) opened = new Set(keys.filter((key) => byKey.has(key)));
    const unknown = keys.filter((key) => !byKey.has(key)).map((key) => `problem ${key}`);
    if (task && !chosen.task) unknown.push(`task ${task}`);
    missing.textContent = `This page has no ${unknown.join(", and no ")}.`;
    missing.hidden = !unknown.length;
    await filter();
    if (!location.hash.includes("=")) return;
    const last = keys.map((key) => byKey.get(key)?.slot).findLast((slot) => slot && !slot.hidden);
    const target = last?.querySelector(".linked") ?? last;
    (place ?? (missing.hidden && target ? target : section)).scrollIntoView();
  }

  function change() {
    missing.hidden = true;
    save();
    filter();
  }

  section.addEventListener("toggle", async ({ target }) => {
    const { key } = target.dataset;
    if (key && opened.has(key) !== target.open) {
      opened[target.open ? "add" : "delete"](key);
      save();
      if (target.open) await fill(byKey.get(key));
    }
    cancelAnimationFrame(markingFrame);
    markingFrame = requestAnimationFrame(markTexts);
  }, true);
  for (const button of section.querySelectorAll(".filters button")) {
    button.onclick = () => {
      chosen[button.name] = button.value;
      change();
    };
  }
  search.oninput = widen.onchange = () => {
    // A new match is shown even inside a fold that the reader has closed.
    for (const [key, isOpen] of folds) if (!isOpen) folds.delete(key);
    change();
  };
  document.addEventListener("click", ({ target }) => {
    const link = target.closest('a[href*="="]');
    if (link?.hash === location.hash) {
      save();
      follow();
    } else if (!link && rememberFold(target.closest("summary")?.parentNode)) save();
  });
  // A link to a section of the page changes no filter.
  window.onpopstate = () => {
    const place = document.getElementById(location.hash.slice(1));
    if (place) save(place.id);
    else follow();
  };

  const drawNear = (entries) => entries
    .filter((entry) => entry.isIntersecting)
    .forEach((entry) => draw(bySlot.get(entry.target)));
  const observer = new IntersectionObserver(drawNear, { rootMargin: "100% 0px" });
  for (const { slot } of problems.slice(LINES_AT_ONCE)) observer.observe(slot);
  window.onbeforeprint = () => problems.filter(({ slot }) => !slot.hidden).forEach(draw);
  follow();
}

document.querySelectorAll("section#problems").forEach(connect);

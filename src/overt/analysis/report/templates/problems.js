// The list of problems: its filters, its search, and the address that records both.
function connect(section) {
  const search = section.querySelector("input[type=search]");
  const widen = section.querySelector("input[type=checkbox]");
  const found = section.querySelector(".found");
  const lists = [...section.querySelectorAll(".list")];
  const problems = lists.flatMap((list) => [...list.querySelectorAll(".problem")].map((node) => ({
    node,
    key: node.dataset.key,
    task: list.dataset.task,
    language: list.dataset.language.split("-")[0],
    tags: node.dataset.tags.split(" "),
    label: `${node.querySelector(".id").textContent}\n${node.dataset.groups ?? ""}`.toLowerCase(),
    hint: node.querySelector(".hint").textContent,
    outputs: [],
  })));
  const byKey = new Map(problems.map((problem) => [problem.key, problem]));
  const chosen = { task: "", show: "" };
  let opened = new Set();
  let outputsRead, textsRead, latestFilter;

  const wanted = () =>
    ({ ...chosen, q: search.value.trim().toLowerCase(), everything: widen.checked });
  const sidesOf = (problem) => Promise.all([...problem.node.querySelectorAll("script")].map(readSide));

  async function readOutputs() {
    for (const list of lists) {
      for (const pack of list.querySelectorAll(":scope > script")) {
        for (const { id, output } of await unpack(pack)) {
          byKey.get(`${list.dataset.task}:${id}`)?.outputs.push(output);
        }
      }
    }
    for (const problem of problems) problem.output = problem.outputs.join("\n").toLowerCase();
  }

  async function readTexts() {
    const waiting = [...problems];
    const work = async () => {
      for (let problem; (problem = waiting.pop()); ) {
        problem.texts = (await sidesOf(problem)).flatMap(({ prompt = "", samples }) =>
          [prompt.toLowerCase(), ...samples.map((sample) => searchable(sample, true))]);
      }
    };
    await Promise.all(Array.from({ length: 16 }, work));
  }

  // Shows a problem's samples. They are left as they are unless their order has changed.
  async function fill(problem) {
    const sides = await (problem.sides ??= sidesOf(problem));
    if (sides.length > 1) markFlips(sides);
    const samples = sides.map((side) => ordered(side, problem.tags, wanted()));
    const order = JSON.stringify(samples.map((list) => list.map((one) => one.sample)));
    if (order === problem.order) return;
    problem.order = order;
    const views = sides.map((side, i) => sideView(problem.key, side, samples[i], problem.language));
    const groups = problem.node.dataset.groups;
    problem.node.querySelector(".sides")?.remove();
    problem.node.append(element("div", "sides", groups && element("p", "muted", groups), ...views));
  }

  function matches(problem, { q, everything }) {
    if (!q || problem.label.includes(q) || problem.output.includes(q)) return true;
    return everything && problem.texts.some((text) => text.includes(q));
  }

  // The usual hint, unless the search matched another line of the output.
  function hintFor(problem, q) {
    if (!q || problem.hint.toLowerCase().includes(q) || !problem.output.includes(q)) return problem.hint;
    const lines = problem.outputs.flatMap((output) => output.split("\n"));
    return lines.find((line) => line.toLowerCase().includes(q));
  }

  async function filter() {
    const now = (latestFilter = wanted());
    section.ariaBusy = true;
    if (now.q) {
      found.textContent = "Searching…";
      await (outputsRead ??= readOutputs());
      if (now.everything) await (textsRead ??= readTexts());
      if (now !== latestFilter) return;
    }
    const ofTask = problems.filter((problem) => !now.task || problem.task === now.task);
    const matching = ofTask.filter((problem) => matches(problem, now));
    const tagged = (list, tag) => list.filter((problem) => !tag || problem.tags.includes(tag));
    const kept = new Set(tagged(matching, now.show));
    for (const problem of problems) {
      problem.node.hidden = !kept.has(problem);
      const [hint, text] = [problem.node.querySelector(".hint"), hintFor(problem, now.q)];
      if (hint.textContent !== text) hint.textContent = text;
    }
    for (const list of lists) list.hidden = !list.querySelector(".problem:not([hidden])");
    for (const button of section.querySelectorAll(".filters button")) {
      const isChosen = (button.ariaPressed = button.value === now[button.name]);
      if (button.name !== "show") continue;
      button.hidden = !isChosen && !tagged(ofTask, button.value).length;
      button.lastChild.textContent = tagged(matching, button.value).length.toLocaleString("en");
    }
    const count = `${kept.size.toLocaleString("en")} of ${counted(ofTask.length, "problem")}`;
    found.textContent = kept.size ? count : "No problem matches.";
    await Promise.all([...kept].filter((problem) => problem.node.open).map(fill));
    markMatches();
    if (now === latestFilter) section.ariaBusy = false;
  }

  // Paints what the search matched in the open problems, and changes no node to do so.
  function markMatches() {
    const { q } = wanted();
    const ranges = [];
    for (const pre of q ? section.querySelectorAll(".problem[open]:not([hidden]) pre") : []) {
      const walker = document.createTreeWalker(pre, NodeFilter.SHOW_TEXT);
      while (walker.nextNode()) {
        const node = walker.currentNode;
        const text = node.data.toLowerCase();
        for (let at = -1; (at = text.indexOf(q, at + 1)) >= 0 && ranges.length < 2000; ) {
          const ends = { startOffset: at, endOffset: at + q.length };
          ranges.push(new StaticRange({ startContainer: node, endContainer: node, ...ends }));
        }
      }
    }
    CSS.highlights?.set("match", new Highlight(...ranges));
  }

  // The address holds the filters and the open problems. See `page_link` in rows.py.
  function save() {
    const fields = { ...chosen, q: search.value, in: widen.checked ? "all" : "" };
    const address = [...Object.entries(fields), ...[...opened].map((key) => ["open", key])]
      .filter(([, value]) => value)
      .map((field) => new URLSearchParams([field]).toString().replace(/%2F|%3A/g, decodeURIComponent))
      .join("&");
    const section = location.hash.includes("=") ? "#problems" : location.hash;
    history.replaceState({ folds: [...folds] }, "", address ? `#${address}` : section || null);
    history.scrollRestoration = address ? "manual" : "auto";
  }

  // Shows what the address says. One that names no problem leaves the open ones open.
  async function follow() {
    const fields = new URLSearchParams(location.hash.slice(1));
    const asked = fields.getAll("open").filter((key) => byKey.has(key));
    chosen.task = lists.some((list) => list.dataset.task === fields.get("task")) ? fields.get("task") : "";
    chosen.show = fields.get("show") ?? "";
    search.value = fields.get("q") ?? "";
    widen.checked = fields.has("in");
    if (asked.length) opened = new Set(asked);
    for (const problem of problems) problem.node.open = opened.has(problem.key);
    const isOurs = location.hash.includes("=");
    await filter();
    const last = asked.map((key) => byKey.get(key).node).findLast((node) => !node.hidden);
    if (isOurs) (last ?? section).scrollIntoView();
  }

  function change() {
    save();
    filter();
  }

  // Long code is scrolled to the last line that the error names.
  function showBlamed(node) {
    for (const pre of node.querySelectorAll(".numbered")) {
      const row = [...pre.querySelectorAll(".blamed")].at(-1);
      if (row && !pre.scrollTop) pre.scrollTop = row.offsetTop - pre.clientHeight / 2;
    }
  }

  section.addEventListener("toggle", async ({ target }) => {
    const { key, fold } = target.dataset;
    if (fold) folds.set(fold, target.open);
    else opened[target.open ? "add" : "delete"](key);
    save();
    if (!target.open) return;
    await (key && fill(byKey.get(key)));
    requestAnimationFrame(() => (showBlamed(target), markMatches()));
  }, true);
  for (const button of section.querySelectorAll(".filters button")) {
    button.onclick = () => {
      chosen[button.name] = button.value;
      change();
    };
  }
  search.oninput = widen.onchange = change;
  // A link to a section of the page changes no filter.
  window.onhashchange = () => (document.getElementById(location.hash.slice(1)) ? save() : follow());
  document.addEventListener("click", ({ target }) => {
    const link = target.closest('a[href*="="]');
    if (link?.hash === location.hash) follow();
  });
  follow();
}

document.querySelectorAll("section#problems").forEach(connect);

// The lists of problems: filters, and a problem's samples once it is opened.
const SAMPLES_AT_ONCE = 10;
const FINISHES = {
  stop: "ended at a stop string",
  eos: "ended at an end token",
  length: "ran out of tokens",
  context: "did not fit the context",
};

// A pack is chunks of deflated JSON lines, each the prompt or some fields of one sample.
async function unpack(pack) {
  let prompt = null;
  const samples = [];
  for (const chunk of pack.split(" ").filter(Boolean)) {
    const bytes = Uint8Array.from(atob(chunk), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    for (const line of (await new Response(stream).text()).split("\n")) {
      const fields = JSON.parse(line);
      if ("prompt" in fields) prompt = fields.prompt;
      else samples[fields.sample] = { status: "unscored", ...samples[fields.sample], ...fields };
    }
  }
  return { prompt, samples: samples.filter(Boolean) };
}

// Samples that say the same and fared the same are shown once.
function grouped(samples) {
  const groups = new Map();
  for (const sample of samples) {
    const key = JSON.stringify([sample.status, sample.finish, sample.text, sample.reasoning]);
    if (!groups.has(key)) groups.set(key, { ...sample, copies: 0 });
    groups.get(key).copies += 1;
  }
  return [...groups.values()];
}

function sampleView(sample, language) {
  const facts = [
    `sample ${sample.sample}` + (sample.copies > 1 ? ` and ${sample.copies - 1} identical` : ""),
    sample.tokens != null && `${sample.tokens} tokens`,
    FINISHES[sample.finish],
    sample.basePassed && sample.status !== "passed" && "passed the base tests",
    sample.answer != null && `answer ${sample.answer}`,
  ];
  const ran = sample.code && sample.code !== sample.text && element(
    "details", "",
    element("summary", "muted", "The code that ran"),
    highlighted(sample.code, language),
  );
  const reasoning = sample.reasoning && element(
    "details", "",
    element("summary", "muted", "The reasoning"),
    element("pre", "printed", sample.reasoning),
  );
  return element(
    "div", `sample ${sample.status}`,
    element("p", "", element("b", "", sample.status), " ",
      element("span", "muted", facts.filter(Boolean).join(" · "))),
    reasoning,
    sample.text ? highlighted(sample.text, language) : element("p", "muted", "The text is empty."),
    ran,
    sample.output && element("h4", "", "Error and output"),
    sample.output && element("pre", "printed", sample.output),
  );
}

function promptView(prompt, language) {
  const view = highlighted(prompt.replace(/\n+$/, ""), language);
  // A newline at the end can decide a score, so it is made visible.
  view.append(element("span", "mark", "↵".repeat(prompt.match(/\n*$/)[0].length)));
  return element("div", "prompt", element("h4", "", "Prompt"), view);
}

async function sideView(pack, language, tag) {
  const { prompt, samples } = await unpack(pack.textContent);
  const matching = samples.filter(
    (sample) => sample.status === tag || (tag === "truncated" && sample.finish === "length"),
  );
  const waiting = grouped(matching.length ? matching : samples);
  const more = element("button", "");
  const none = !samples.length && element("p", "muted", "No sample has been generated yet.");
  const side = element(
    "div", "side",
    pack.dataset.heading && element("h3", "", pack.dataset.heading),
    prompt !== null && promptView(prompt, language),
    element("div", "", none, more),
  );
  more.onclick = () => {
    more.before(...waiting.splice(0, SAMPLES_AT_ONCE).map((one) => sampleView(one, language)));
    more.textContent = `Show more (${waiting.length} left)`;
    more.hidden = !waiting.length;
  };
  more.onclick();
  return side;
}

function connect(section) {
  const filters = section.querySelector(".filters");
  const search = filters.querySelector("input");
  const buttons = filters.querySelectorAll("button");
  const language = section.dataset.language.split("-")[0];
  const problems = [...section.querySelectorAll(".problem")];
  let tag = "";

  async function fill(problem) {
    const packs = [...problem.querySelectorAll("script")];
    const sides = await Promise.all(packs.map((pack) => sideView(pack, language, tag)));
    problem.querySelector(".sides")?.remove();
    problem.append(element("div", "sides", ...sides));
  }

  function filter() {
    const wanted = search.value.trim().toLowerCase();
    for (const button of buttons) button.setAttribute("aria-pressed", button.dataset.tag === tag);
    for (const problem of problems) {
      const tagged = !tag || problem.dataset.tags.split(" ").includes(tag);
      const named = [".id", ".hint"].some((part) =>
        problem.querySelector(part).textContent.toLowerCase().includes(wanted));
      problem.hidden = !(tagged && named);
      if (problem.open && !problem.hidden) fill(problem);
    }
    section.querySelector(".none").hidden = problems.some((problem) => !problem.hidden);
  }

  for (const problem of problems) problem.ontoggle = () => problem.open && fill(problem);
  for (const button of buttons) {
    button.onclick = () => {
      tag = button.dataset.tag;
      filter();
    };
  }
  document.querySelectorAll(`.map[data-list="${section.id}"] i`).forEach((square, index) => {
    square.onclick = () => {
      tag = search.value = "";
      filter();
      problems[index].open = true;
      problems[index].scrollIntoView();
    };
  });
  search.oninput = filter;
  filter();
}

document.querySelectorAll(".problems").forEach(connect);

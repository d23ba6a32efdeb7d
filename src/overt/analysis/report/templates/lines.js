// A problem's line in the list. Lines are built when they are needed: thousands make a page slow.

// Links to a problem, a sample or a turn. `page_link` in rows.py makes the same addresses.
function addressOf(fields) {
  const query = new URLSearchParams(fields).toString();
  return `#${query.replace(/%2F|%3A/g, decodeURIComponent)}`;
}

function permalink(fields, what) {
  const link = element("a", "permalink", "#");
  return Object.assign(link, { href: addressOf(fields), title: `Link to this ${what}` });
}

function squareView({ square }) {
  return Object.assign(element("i", square.class), { style: square.style });
}

function outcomeView({ words, statuses }, sideName) {
  const counts = Object.entries(statuses);
  const bars = counts.map(([status, count]) =>
    Object.assign(element("i", status), { style: `flex:${count}`, title: `${count} ${status}` }));
  const hasSeveral = counts.length > 1 || counts[0]?.[1] > 1;
  return element("span", "outcome",
    sideName && element("b", "", sideName),
    element("span", "tally", words),
    hasSeveral && element("span", "stack", ...bars));
}

function lineView({ key, id, mark, results, sideNames }) {
  const outcomes = results.map((result, side) => outcomeView(result, sideNames[side]));
  const line = element("details", "problem", element("summary", "",
    sideNames[0] ? element("span", `change ${mark}`, mark) : squareView(results[0]),
    element("span", "id", id),
    element("span", "hint"),
    element("span", "outcomes", ...outcomes),
    permalink({ open: key }, "problem")));
  line.dataset.key = key;
  return line;
}

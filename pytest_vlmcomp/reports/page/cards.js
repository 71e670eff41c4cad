// One card for each case: a row, or a bundle of rows. Text enters only as text.

const byId = (id) => document.getElementById(id);
const addresses = JSON.parse(byId("addresses").textContent);

function h(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

const minus = (text) => text.replace(/^-/, "−");
const signed = (number) => (number > 0 ? `+${number}` : minus(`${number}`));

function figure(row, image, place, enlarge) {
  const name = (row.images.length > 1 ? `Image ${place + 1}: ` : "") + data.pictures[image];
  if (!addresses[image]) return h("p", { className: "small absent" }, `${name} (not in this page)`);
  const picture = h("img", { loading: "lazy", src: addresses[image], alt: `Picture of ${row.path}` });
  const shown = enlarge ? h("button", { onclick: enlarge, title: "Enlarge" }, picture) : picture;
  return h("figure", {}, shown, h("figcaption", { className: "small" }, name));
}

// A text with its search matches marked, and the words at `places`, in which it differs from its rival.
function marked(text, patterns, places = []) {
  const has = (piece) => places.includes((piece - 1) / 2);
  const differs = pieces(text).flatMap(({ length }, piece) => Array(length).fill(has(piece) || (has(piece - 1) && has(piece + 1))));
  const runs = [];
  matchedIn(text, patterns).forEach((isFound, at) => {
    const className = [differs[at] && "differs", isFound && "found"].filter(Boolean).join(" ");
    if (runs.at(-1)?.className !== className) runs.push({ className, text: "" });
    runs.at(-1).text += text[at];
  });
  return runs.map(({ className, text }) => (className ? h("mark", { className }, text) : text));
}

// A line for each caption, and a column of scores for each image.
function scoreTable(row, item, patterns, isLarge) {
  const scoresIn = (condition) => condition?.scores[row.number]?.split(" ").filter(Boolean) ?? [];
  const [now, before] = [scoresIn(item.condition), scoresIn(item.other)];
  const outranking = row.shape.contests[item.listing.across]
    .filter(([winner, loser]) => !item.right && Number(now[loser]) >= Number(now[winner]))
    .map(([, loser]) => loser);
  const images = now.length ? [...row.images.keys()] : [];
  const isAlone = row.images.length === 1;
  const marks = markedWords(row);
  let places = [...row.captions.keys()];
  if (places.length > MOST_CAPTIONS) {
    const isFalse = (place) => row.shape.trueOf[place] === null;
    places.sort((a, b) => isFalse(a) - isFalse(b) || now[b] - now[a]);
    if (!isLarge) places = places.slice(0, MOST_CAPTIONS - 2);
  }
  const lines = places.map((place) => {
    const [caption, owner] = [row.captions[place], row.shape.trueOf[place]];
    const truth = owner === null ? "false" : isAlone ? "true" : `image ${owner + 1}`;
    const cells = images.map((image) => {
      const cell = image * row.captions.length + place;
      const score = h(outranking.includes(cell) ? "strong" : "span", {}, minus(now[cell]));
      return h("td", {}, score, before[cell] && h("div", { className: "small" }, `was ${minus(before[cell])}`));
    });
    const text = h("td", { className: "caption" }, marked(caption, patterns, marks[place]));
    return h("tr", {}, h("th", { scope: "row", className: owner === null ? "" : "true" }, truth), text, cells);
  });
  const columns = ["true of", "caption", ...images.map((image) => `image ${image + 1}`)];
  const header = h("tr", {}, columns.map((name) => h("th", { scope: "col" }, name)));
  const hidden = row.captions.length - places.length;
  return [h("table", {}, !isAlone && header, lines), hidden && h("p", { className: "small" }, `and ${hidden} more captions`)];
}

function marginLine({ margin, before, right }) {
  if (margin === null) return null;
  const then = before === null ? "" : `${signed(before)} → `;
  const tie = margin === 0 && !right ? " A tie counts as wrong." : "";
  return h("p", { className: "margin" }, "Margin ", then, h("b", {}, signed(margin)), tie);
}

// How the row did in the subset's other measures.
function otherMeasures({ condition, listing, numbers: [number] }) {
  const notes = condition.listings.flatMap((other) => {
    if (other === listing || other.subset !== listing.subset || !other.isCounted) return [];
    const place = other.cases.findIndex((numbers) => numbers.includes(number));
    return place < 0 ? [] : `${other.metrics[0].split("/").pop()} ${other.right[place] ? "right" : "wrong"}`;
  });
  return notes.join(" · ");
}

// Without `enlarge`, it is the large card.
function card(item, patterns, enlarge) {
  const parts = item.numbers.map((number) => {
    const row = rows[number];
    const { notes, quotes = [] } = item.condition.remarks[number] ?? {};
    return h("div", {},
      h("h3", {}, row.path),
      h("div", { className: "pictures" }, row.images.map((image, place) => figure(row, image, place, enlarge))),
      scoreTable(row, item, patterns, !enlarge),
      row.labels.length && h("p", { className: "small" }, marked(row.labels.join(", "), patterns)),
      notes && h("p", { className: "small" }, notes),
      quotes.map((quote) => h("pre", {}, marked(quote, patterns))),
    );
  });
  const others = item.numbers.length === 1 ? otherMeasures(item) : "This counts as right only if all its rows are.";
  return h("article", { className: item.numbers.length > 1 ? "card bundle" : "card" },
    h("div", { className: "top" }, h("span", { className: `badge ${item.kind}` }, item.kind), marginLine(item)),
    h("div", { className: "rows" }, parts),
    others && item.margin !== null && h("p", { className: "small others" }, others),
  );
}


// One card for each case: a row, or rows that stand or fall together. Text enters only as text.

const byId = (id) => document.getElementById(id);
const addresses = JSON.parse(byId("addresses").textContent);
const dialog = document.querySelector("dialog");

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

function marked(caption, places = []) {
  const has = (piece) => places.includes((piece - 1) / 2);
  const runs = [];
  pieces(caption).forEach((text, piece) => {
    const tag = has(piece) || (has(piece - 1) && has(piece + 1)) ? "mark" : "span";
    if (runs.at(-1)?.localName !== tag) runs.push(h(tag, {}));
    runs.at(-1).append(text);
  });
  return runs;
}

// A line for each caption, and a column of scores for each image.
function scoreTable(row, item) {
  const scoresIn = (condition) => condition?.scores[row.number]?.split(" ").filter(Boolean) ?? [];
  const [now, before] = [scoresIn(item.condition), scoresIn(item.other)];
  const upsets = row.shape.contests[item.listing.across]
    .filter(([winner, loser]) => !item.right && Number(now[loser]) >= Number(now[winner]))
    .map(([, loser]) => loser);
  const images = now.length ? [...row.images.keys()] : [];
  const isAlone = row.images.length === 1;
  const marks = markedWords(row);
  const lines = row.captions.map((caption, place) => {
    const owner = row.shape.trueOf[place];
    const truth = owner === null ? "false" : isAlone ? "true" : `image ${owner + 1}`;
    const cells = images.map((image) => {
      const cell = image * row.captions.length + place;
      const score = h(upsets.includes(cell) ? "strong" : "span", {}, minus(now[cell]));
      return h("td", {}, score, before[cell] && h("div", { className: "small" }, `was ${minus(before[cell])}`));
    });
    const text = h("td", { className: "caption" }, marked(caption, marks[place]));
    return h("tr", {}, h("th", { scope: "row", className: owner === null ? "" : "true" }, truth), text, cells);
  });
  const columns = ["true of", "caption", ...images.map((image) => `image ${image + 1}`)];
  const header = h("tr", {}, columns.map((name) => h("th", { scope: "col" }, name)));
  return h("table", {}, !isAlone && header, lines);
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

function card(item, isLarge = false) {
  const enlarge = () => {
    dialog.lastChild.replaceChildren(card(item, true));
    dialog.showModal();
  };
  const parts = item.numbers.map((number) => {
    const row = rows[number];
    const { notes, quotes = [] } = item.condition.remarks[number] ?? {};
    const small = [row.labels.join(", "), notes].filter(Boolean).join(". ");
    return h("div", {},
      h("h3", {}, row.path),
      h("div", { className: "pictures" }, row.images.map((image, place) => figure(row, image, place, !isLarge && enlarge))),
      scoreTable(row, item),
      small && h("p", { className: "small" }, small),
      quotes.map((quote) => h("pre", {}, quote)),
    );
  });
  const others = item.numbers.length === 1 ? otherMeasures(item) : "These rows stand or fall together.";
  return h("article", { className: item.numbers.length > 1 ? "card bundle" : "card" },
    h("div", { className: "top" }, h("span", { className: `badge ${item.kind}` }, item.kind), marginLine(item)),
    h("div", { className: "rows" }, parts),
    others && item.margin !== null && h("p", { className: "small others" }, others),
  );
}

dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());


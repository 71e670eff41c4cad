// The search box: whole words and quoted phrases in an example's text, or its id or file name.

const LETTER = String.raw`\p{L}\p{N}\p{M}`;
// In these scripts a word can stand inside a longer run of letters.
const UNSPACED = ["Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar"]
  .map((script) => String.raw`\p{scx=${script}}`).join("");
const SPACED_LETTER = `(?![${UNSPACED}])[${LETTER}]`;
const isSpacedLetter = (character) => new RegExp(SPACED_LETTER, "u").test(character);

// A pattern for each word or quoted phrase of a query. `dog*` also finds "dogs".
function patternsOf(query) {
  const terms = [...query.toLowerCase().matchAll(/["“”„«»]([^"“”„«»]*)["“”„«»]?|[^\s"“”„«»]+/g)];
  return terms.flatMap(([word, phrase = word]) => {
    const text = phrase.replace(/^[\p{P}\s]+|[\p{P}\s]+$/gu, "");
    if (!text) return [];
    const body = text
      .replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")
      .replace(/['’]/g, "['’]")
      .replace(/\s+/g, `[^${LETTER}\\n]+`);
    const characters = [...text];
    // The start is checked after the match, which is many times quicker than at every letter.
    const start = isSpacedLetter(characters[0]) ? `(?<!${SPACED_LETTER}${body})` : "";
    const end = isSpacedLetter(characters.at(-1)) ? `(?!${SPACED_LETTER})` : "";
    return new RegExp(body + start + (phrase.endsWith("*") ? `[${LETTER}]*` : end), "u");
  });
}

// A test for the rows that a query names: by id, alone or in a list as the terminal prints it,
// by a test's node id, or by file name.
function nameTest(query) {
  const parts = [...query.split(", "), ...query.split(/\s+/).filter((part) => part.includes("/"))];
  const names = [...new Set(parts)].map((name) => name.trim().replace(/[.,:]$/, ""));
  const ids = names.filter((name) => /[\d/]/.test(name)).map((name) => `/${name}`);
  const tests = names.filter((name) => name.endsWith("]"));
  const file = query.toLowerCase();
  const isNamedFile = (name) =>
    name.includes(file) && [name, name.replace(/\.\w+$/, "")].some((own) => `/${own}`.endsWith(`/${file}`));
  const files = /[\d./_-]/.test(file) ? data.pictures.map((name) => isNamedFile(name.toLowerCase())) : [];
  return ({ path, subset, id, images }) =>
    id === query ||
    ids.some((end) => path.endsWith(end) || path === end.slice(1)) ||
    tests.some((name) => name.endsWith(`-${subset}-${id}]`)) ||
    images.some((image) => files[image]);
}

// For each row, 1 if the query names it, or if its captions, tags, replies or error hold every term.
function searchFor(query, { remarks }) {
  const [isNamed, patterns] = [nameTest(query), patternsOf(query)];
  const quoted = (remark) => (remark ? (remark.text ??= remark.quotes.join("\n").toLowerCase()) : "");
  const hasTerms = ({ text, number }) =>
    patterns.every((pattern) => pattern.test(text) || pattern.test(quoted(remarks[number])));
  const flags = new Uint8Array(rows.length);
  for (const row of rows) flags[row.number] = hasTerms(row) || isNamed(row);
  return flags;
}

// For each character of a text, 1 if it is part of a match.
function matchedIn(text, patterns) {
  const flags = new Uint8Array(text.length);
  for (const pattern of patterns) {
    for (const { 0: match, index } of text.matchAll(new RegExp(pattern, "giu"))) flags.fill(1, index, index + match.length);
  }
  return flags;
}


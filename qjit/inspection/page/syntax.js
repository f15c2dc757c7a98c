// Syntax highlighting. A language is a table from CSS class to pattern; the first match wins.

const NUMBER = /-?\b(?:0x[\dA-Fa-f]+|\d+\.?\d*(?:[eE][+-]?\d+)?)\b/;
const STRING = /"(?:[^"\\]|\\.)*"/;

function language(rules) {
  const groups = Object.entries(rules).map(([name, rule]) => `(?<${name}>${rule.source})`);
  return new RegExp(groups.join("|"), "g");
}

const LANGUAGES = {
  mlir: language({
    quantum: /"quantum\.\w+"/,
    tape: /"(?:tape|gradient)\.\w+"/,
    memory: /\bmemref\.(?:alloc|dealloc)\b/,
    keyword: /"\w+\.\w+"(?=\()|\b[a-z]\w*\.[a-z_]\w*\b/,
    string: STRING,
    value: /%[\w.]+/,
    symbol: /[@^][\w.]+/,
    type: /\b(?:tensor|memref|complex)<(?:[^<>]|<[^<>]*>)*>|![\w.]+|\b(?:[if]\d+|index)\b/,
    number: NUMBER,
  }),
  llvm: language({
    comment: /;.*/,
    string: STRING,
    value: /%[\w.]+/,
    symbol: /@[\w.]+|^[\w.]+:/,
    keyword: /(?<== )(?:tail call|[a-z]+)|(?<=^\s*)(?:tail call|[a-z]+)\b(?![\w.]*:)/,
    type: /\b(?:i\d+|ptr|double|float|void|label)\b/,
    number: NUMBER,
  }),
  python: language({
    comment: /#.*/,
    string: /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/,
    symbol: /(?<=^\s*)@[\w.]+|(?<=\bdef )\w+/,
    keyword: /\b(?:def|return|lambda|if|elif|else|for|while|in|and|or|not|with|import|from)\b/,
    number: NUMBER,
  }),
};

// A new element. Strings among its children become text nodes, so no data is ever read as markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function highlighted(text, languageName) {
  const parts = [];
  let end = 0;
  for (const found of text.matchAll(LANGUAGES[languageName])) {
    const kind = Object.keys(found.groups).find((name) => found.groups[name] !== undefined);
    parts.push(text.slice(end, found.index), element("span", kind, found[0]));
    end = found.index + found[0].length;
  }
  return [...parts, text.slice(end)];
}

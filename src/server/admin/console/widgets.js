// Building the page. All text goes in as text nodes: no string is ever parsed as HTML.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

// For example, h("a.button", { href }, "Download").
function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return build(element, attributes, children);
}

function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const ICONS = {
  logo: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  overview: "M4 19V11M10 19V5M16 19v-6M21 19H3",
  bucket: "M4 7c0-3.5 16-3.5 16 0S4 10.5 4 7l2 11c.5 3 11.5 3 12 0l2-11",
  folder: "M3 6h6l2 2.5h10V19H3z",
  file: "M6 3h8l4 4v14H6zM14 3v4h4",
  image: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9h.01",
  close: "M6 6l12 12M18 6L6 18",
};
const icon = (name) =>
  svg("svg", { class: `icon ${name}`, viewBox: "0 0 24 24" }, svg("path", { d: ICONS[name] }));

const count = (number) => number.toLocaleString("en-US");

function scaled(number, base, units) {
  const power = Math.min(Math.floor(Math.log2(Math.max(number, 1)) / Math.log2(base)), 5);
  return (number / base ** power).toFixed(power > 0 ? 1 : 0) + units[power];
}
const size = (bytes) => scaled(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
const amount = (number) => scaled(number, 1000, ["", " K", " M", " B", " T", " P"]);

function date(time) {
  const style = { dateStyle: "medium", timeStyle: "short" };
  return time ? new Date(time).toLocaleString(undefined, style) : "";
}

// A name may hold characters that would turn the text around it backwards.
const name = (text) => h("bdi", { title: text }, text);
const problem = (error) => h("p.problem", { role: "alert" }, error.message);

// A heading that starts with ">" is that of a column of numbers.
function table(headings, rows = []) {
  const cell = (tag, index, content) =>
    h(headings[index].startsWith(">") ? `${tag}.number` : tag, {}, content);
  const body = h("tbody");
  const head = h("tr", {}, headings.map((text, i) => cell("th", i, text.replace(">", ""))));
  const element = h("table", {}, h("thead", {}, head), body);
  element.add = (row) => body.append(h("tr", {}, row.map((content, i) => cell("td", i, content))));
  rows.forEach(element.add);
  return element;
}

function bar(share) {
  const filled = h("span");
  filled.style.width = `${Math.min(100 * share, 100) || 0}%`;
  return h("div.bar", {}, filled);
}

const figure = (label, value, ...more) =>
  h("div.card.figure", {}, h("span.label", {}, label), h("strong", {}, value), more);

const section = (title, ...content) => h("section.card", {}, h("h2", {}, title), content);

function linkTo(place) {
  return "#" + new URLSearchParams(Object.entries(place).filter(([, value]) => value));
}

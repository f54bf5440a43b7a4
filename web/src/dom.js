// Users' text reaches the page only as text nodes: nothing here parses HTML.

/** `h("td.number", "7")` is a cell of the class `number`. */
export function h(selector = "", ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  element.append(...children.filter((each) => each || each === 0));
  return element;
}

export function svg(tag, attributes = {}) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** An unchanged text is left alone, so that it stays selected. */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Give an element this many children. */
export function resize(parent, count, make) {
  while (parent.children.length > count) parent.lastChild.remove();
  while (parent.children.length < count) parent.append(make());
  return [...parent.children];
}

export function button(label, action) {
  return Object.assign(h("button", label), { type: "button", onclick: action });
}

export function sheet(css) {
  const made = new CSSStyleSheet();
  made.replaceSync(css);
  return made;
}

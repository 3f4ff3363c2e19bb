"use strict";

// Text only ever enters the page through `append` and `textContent`, so names stay text.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function figure(value, digits = 3) {
  if (value === null) return "";
  const tiny = value !== 0 && Math.abs(value) < 1e-3;
  const notation = tiny ? "scientific" : Math.abs(value) >= 1e4 ? "compact" : "standard";
  const text = value.toLocaleString("en", { notation, maximumSignificantDigits: digits });
  return text.replace("E", "e").replaceAll("-", "−");
}

function extent(values) {
  const known = values.filter((value) => value !== null);
  return [known.reduce((a, b) => Math.min(a, b), Infinity), known.reduce((a, b) => Math.max(a, b), -Infinity)];
}

function scale([low, high], [from, to]) {
  return (value) => (high > low ? from + ((value - low) / (high - low)) * (to - from) : (from + to) / 2);
}

function polyline(points) {
  return "M" + points.map(([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`).join("L");
}

function outcomeLabel(outcome) {
  return [html("i", { class: "dot", "data-outcome": outcome }), outcome];
}

// Elements, through Preact. Names and messages come from other people, and only ever become text nodes.

import { h } from "./vendor/preact.js";

/**
 * An element with attributes, or with only a class.
 * @param {string} tag
 * @param {string | Record<string, unknown>} attributes
 * @param {Child[]} children
 * @returns {Child}
 */
export function el(tag, attributes, ...children) {
  return h(tag, typeof attributes === "string" ? { class: attributes || undefined } : attributes, ...children);
}

/**
 * The value of the field that an event is about.
 * @param {Event} event
 */
export function typed(event) {
  return /** @type {HTMLInputElement} */ (event.currentTarget).value;
}

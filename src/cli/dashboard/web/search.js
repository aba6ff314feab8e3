// The search box: a combobox whose options are links to pages.

import { ask } from "./api.js";
import { el, typed } from "./dom.js";
import { current, go, href, title } from "./route.js";
import { Component } from "./vendor/preact.js";
import { dim } from "./widgets.js";

/** @typedef {{text: string, found: Link[] | null, chosen: number}} State */

/** @augments {Component<{}, State>} */
export class Search extends Component {
  /** @type {State} */
  state = { text: "", found: null, chosen: 0 };
  /** Settles once the results are those of the text. */
  searching = Promise.resolve();

  /** @param {string} text */
  async search(text) {
    this.setState({ text });
    const params = { filter: text, at: current().params.at ?? "" };
    /** @type {Reply<Link[]> | null} */
    const reply = text.trim() ? await ask("search", params).catch(() => null) : null;
    await new Promise((done) => {
      const found = reply?.data ?? null;
      this.setState((now) => (now.text === text ? { found, chosen: 0 } : {}), /** @type {() => void} */ (done));
    });
  }

  close() {
    this.setState({ text: "", found: null });
  }

  /** @param {KeyboardEvent} event */
  async onKey(event) {
    const field = /** @type {HTMLElement} */ (event.currentTarget);
    const options = this.state.found?.length || 1;
    if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      event.preventDefault();
      this.setState(({ chosen }) => ({ chosen: (chosen + (event.key === "ArrowDown" ? 1 : options - 1)) % options }));
    } else if (event.key === "Escape") {
      field.blur();
    } else if (event.key === "Enter") {
      await this.searching;
      const link = this.state.found?.[this.state.chosen];
      if (!link) return;
      go(link);
      field.blur();
    }
  }

  componentDidUpdate() {
    document.getElementById(`found-${this.state.chosen}`)?.scrollIntoView({ block: "nearest" });
  }

  render() {
    const { text, found, chosen } = this.state;
    const option = (/** @type {Link} */ link, /** @type {number} */ index) =>
      el(
        "a",
        { id: `found-${index}`, role: "option", "aria-selected": index === chosen, href: href(link), tabIndex: -1 },
        el("span", "", title(link), link.page === "workload" && dim(` in ${link.namespace}`)),
        dim(link.page),
      );
    const field = el("input", {
      id: "search",
      type: "text",
      role: "combobox",
      placeholder: "Search",
      autocomplete: "off",
      spellcheck: false,
      "aria-label": "Search queues, pools, nodes and workloads",
      "aria-controls": "found",
      "aria-expanded": found !== null,
      "aria-activedescendant": found?.length ? `found-${chosen}` : undefined,
      value: text,
      onInput: (/** @type {Event} */ event) => {
        this.searching = this.search(typed(event));
      },
      onKeyDown: (/** @type {KeyboardEvent} */ event) => this.onKey(event),
      onBlur: () => this.close(),
    });
    const list = {
      id: "found",
      role: "listbox",
      // The field would lose its focus, and close the list, before the click arrived.
      onMouseDown: (/** @type {Event} */ event) => event.preventDefault(),
      onClick: () => setTimeout(() => document.getElementById("search")?.blur()),
    };
    const options = found?.length ? found.map(option) : el("p", "empty", "Nothing has that name.");
    return el("div", { class: "search", role: "search" }, field, el("kbd", "", "/"), found && el("div", list, options));
  }
}

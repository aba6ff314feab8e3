// What `stallgate why` prints, word for word. It is asked for apart from its page, since a kubelet may be slow to answer.

import { Subscription } from "./api.js";
import { el } from "./dom.js";
import { Component, h } from "./vendor/preact.js";
import { card, empty } from "./widgets.js";

/** A field of a report: two spaces, a label that is padded to nine characters, and its text. */
const FIELD = /^ {2}(\S.{8}) (\S.*)$/;

/**
 * Sentences and fields wrap to the window. What follows a blank line is tables, whose columns must stay as they are.
 * @param {string} text
 */
function layOut(text) {
  const [report, ...tables] = text.trimEnd().split("\n\n");
  const lines = report.split("\n").map((line, index) => {
    const field = FIELD.exec(line);
    if (field) return el("dl", "", el("dt", "", field[1].trim()), el("dd", "", field[2]));
    return el("p", index === 0 ? "lead" : "", line);
  });
  const blocks = tables.map((block) => el("pre", { class: "scroll", tabIndex: 0 }, block));
  return el("div", "why", lines, blocks);
}

/** @augments {Component<{params: Params}, {reply?: Reply<string>}>} */
class Why extends Component {
  /** @type {Subscription<string>} The page itself says so if no answer comes. */
  subscription = new Subscription((reply) => reply && this.setState({ reply }));

  componentDidMount() {
    this.componentDidUpdate();
  }

  componentDidUpdate() {
    this.subscription.follow("why", this.props.params);
  }

  componentWillUnmount() {
    this.subscription.stop();
  }

  render() {
    const { data, error } = this.state.reply ?? {};
    return data ? layOut(data) : empty(error ?? "Asking…");
  }
}

/**
 * @param {Route} route
 * @param {string} name such as job/train
 */
export function whyCard({ namespace, params }, name) {
  const command = `stallgate why ${name}${namespace && ` -n ${namespace}`}`;
  return card("Why", el("code", "", command), h(Why, { params: { namespace, name, at: params.at ?? "" } }));
}

// The slider that moves through a simulated run.

import { el, typed } from "./dom.js";
import { clock, dateAndTime, duration } from "./format.js";
import { adjust, current } from "./route.js";
import { Component } from "./vendor/preact.js";
import { dim } from "./widgets.js";

const FRAME_MS = 350;

/** @augments {Component<NonNullable<Context["simulation"]>, {timer?: number}>} */
export class Player extends Component {
  /** Where the address says that it is. The page follows a moment later. */
  position() {
    const at = Number(current().params.at ?? this.props.at);
    return Math.max(
      0,
      this.props.moments.findLastIndex((moment) => moment <= at),
    );
  }

  /** @param {number} position */
  seek(position) {
    const at = this.props.moments[position];
    if (at !== undefined) adjust({ at: String(at) });
  }

  pause() {
    clearInterval(this.state.timer);
    this.setState({ timer: undefined });
  }

  play() {
    const isAtEnd = () => this.position() === this.props.moments.length - 1;
    if (isAtEnd()) this.seek(0);
    const advance = () => {
      const hasCaughtUp = this.props.at === this.props.moments[this.position()];
      if (isAtEnd()) this.pause();
      else if (hasCaughtUp) this.seek(this.position() + 1);
    };
    this.setState({ timer: setInterval(advance, FRAME_MS) });
  }

  componentWillUnmount() {
    clearInterval(this.state.timer);
  }

  render() {
    const [{ at, moments }, isPlaying] = [this.props, this.state.timer !== undefined];
    const step = (/** @type {string} */ id, /** @type {string} */ label, /** @type {number} */ by) =>
      el(
        "button",
        { type: "button", id, "aria-label": label, onClick: () => this.seek(this.position() + by) },
        by < 0 ? "‹" : "›",
      );
    const onClick = () => (isPlaying ? this.pause() : this.play());
    return el(
      "div",
      "player",
      el("button", { type: "button", id: "play", class: "primary", onClick }, isPlaying ? "Pause" : "Play"),
      step("earlier", "Earlier", -1),
      step("later", "Later", 1),
      el("input", {
        type: "range",
        max: moments.length - 1,
        value: this.position(),
        "aria-label": "Time in the simulation",
        "aria-valuetext": duration(at),
        onInput: (/** @type {Event} */ event) => this.seek(Number(typed(event))),
      }),
      el(
        "span",
        { class: "position", title: `${dateAndTime(clock.now)} UTC` },
        el("b", "", duration(at)),
        dim(` of ${duration(moments[moments.length - 1])}`),
      ),
    );
  }
}

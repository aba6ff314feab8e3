// Charts over time, drawn by uPlot.

import { clock, dateAndTime, formatTime, number, shortNumber, tick } from "./format.js";
import { Component, createRef, h } from "./vendor/preact.js";

/**
 * @typedef {object} Series
 * @property {string} label
 * @property {(number | null)[]} values
 * @property {string} colour the name of a variable in page.css
 * @property {"area" | "steps" | "line" | "limit" | "days"} shape an area is steps that are filled
 *
 * @typedef {object} Props
 * @property {string} name for those who cannot see it
 * @property {number[]} at in Unix seconds
 * @property {Series[]} series
 * @property {string} [unit]
 * @property {number[][]} [shaded] spans of time, each from and until
 */

const HEIGHT = 170;
const DAY = 86400;
const SHORTEST_SECONDS = 10;
const FONT = "11px Inter, system-ui, sans-serif";
const STEPS = [1, 2, 5].flatMap((digit) => [1, 10, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7].map((power) => digit * power));

/** @augments {Component<Props>} */
class Chart extends Component {
  holder = createRef();
  /** @type {import("uplot") | undefined} */
  plot;
  /** The series that the plot was made for. */
  layout = "";
  resizing = new ResizeObserver(() => this.plot?.setSize(this.size()));

  render() {
    return h("div", { class: "chart", ref: this.holder, role: "img", "aria-label": this.props.name });
  }

  componentDidMount() {
    this.componentDidUpdate();
    this.resizing.observe(this.holder.current);
  }

  componentDidUpdate() {
    const { at, series, unit } = this.props;
    /** @type {import("uplot").AlignedData} */
    const data = [at, ...series.map(({ values }) => values)];
    const layout = JSON.stringify([unit, this.colour("text"), series.map(({ label, shape }) => [label, shape])]);
    if (layout === this.layout) return this.plot?.setData(data);
    this.layout = layout;
    this.plot?.destroy();
    this.plot = new uPlot(this.options(), data, this.holder.current);
  }

  componentWillUnmount() {
    this.resizing.disconnect();
    this.plot?.destroy();
  }

  size() {
    return { width: this.holder.current.clientWidth, height: HEIGHT };
  }

  /**
   * A canvas cannot read a variable that depends on the theme, so an element resolves it.
   * @param {string} name
   */
  colour(name, opacity = 1) {
    this.holder.current.style.outlineColor = `var(--${name})`;
    return getComputedStyle(this.holder.current).outlineColor.replace(")", `, ${opacity})`);
  }

  /** @returns {import("uplot").Options} */
  options() {
    const isDaily = this.props.series[0].shape === "days";
    const day = (/** @type {number} */ at) =>
      formatTime(at * 1000, { month: "short", day: "numeric", timeZone: "UTC" });
    const moment = (/** @type {number} */ at) => (isDaily ? day(at) : dateAndTime(at * 1000));
    const axis = { font: FONT, stroke: this.colour("dim"), ticks: { show: false } };
    const margin = isDaily ? DAY / 2 : 0;
    return {
      ...this.size(),
      padding: [8, 26, 0, 0],
      tzDate: clock.isUtc || isDaily ? (at) => uPlot.tzDate(new Date(at * 1000), "Etc/UTC") : undefined,
      legend: { markers: { fill: (_, index) => this.marker(index) } },
      cursor: { y: false, drag: { x: false, y: false } },
      scales: {
        x: { range: (_, from, until) => [Math.min(from - margin, until - SHORTEST_SECONDS), until + margin] },
        y: { range: (_, __, most) => [0, Math.max(most ?? 0, 1) * 1.1] },
      },
      axes: [
        {
          ...axis,
          size: 26,
          space: isDaily ? 56 : 80,
          ...(isDaily && { incrs: [1, 2, 7, 14].map((days) => days * DAY) }),
          grid: { show: false },
          values: (_, ticks, __, ___, step) => ticks.map((at) => (isDaily ? day(at) : tick(at * 1000, step))),
        },
        {
          ...axis,
          size: 42,
          incrs: STEPS.toSorted((a, b) => a - b),
          grid: { stroke: this.colour("line"), width: 1 },
          values: (_, ticks) => ticks.map((value) => shortNumber(value) + (this.props.unit === "%" ? "%" : "")),
        },
      ],
      series: [
        { label: "", value: (_, at) => (at === null ? "" : moment(at)) },
        ...this.props.series.map((series) => this.style(series)),
      ],
      hooks: { drawClear: [(plot) => this.shade(plot)] },
    };
  }

  /**
   * The fill of a series' mark in the legend. That of a limit stays hollow.
   * @param {number} index from 1, since the first series is the time
   */
  marker(index) {
    const { shape, colour } = this.props.series[index - 1];
    return shape === "limit" ? "none" : this.colour(colour);
  }

  /**
   * @param {Series} series
   * @returns {import("uplot").Series}
   */
  style({ label, colour, shape }) {
    const fills = { area: 0.14, days: 0.75, steps: 0, line: 0, limit: 0 };
    const [stepped, straight] = [uPlot.paths.stepped?.({ align: 1 }), uPlot.paths.linear?.()];
    const bars = uPlot.paths.bars?.({ size: [0.7, 40] });
    return {
      label,
      stroke: this.colour(colour),
      fill: fills[shape] ? this.colour(colour, fills[shape]) : undefined,
      width: { area: 1.75, steps: 1.75, line: 1.75, limit: 1, days: 0 }[shape],
      dash: shape === "limit" ? [5, 4] : undefined,
      paths: { area: stepped, steps: stepped, days: bars, line: straight, limit: straight }[shape],
      points: { show: false },
      // With no cursor on the chart, the legend has the latest figure.
      value: (plot, value, series, index) => {
        const shown = index === null ? plot.data[series][plot.data[0].length - 1] : value;
        const unit = this.props.unit ?? "";
        return typeof shown === "number" ? `${number(shown)}${unit === "%" ? "" : " "}${unit}` : "–";
      },
    };
  }

  /** @param {import("uplot")} plot */
  shade(plot) {
    const { left, top, width, height } = plot.bbox;
    const place = (/** @type {number} */ at) => Math.min(Math.max(plot.valToPos(at, "x", true), left), left + width);
    plot.ctx.save();
    plot.ctx.fillStyle = this.colour("hot", 0.13);
    for (const [from, until] of this.props.shaded ?? []) {
      plot.ctx.fillRect(place(from), top, place(until) - place(from), height);
    }
    plot.ctx.restore();
  }
}

/**
 * @param {Props} props
 * @returns {Child}
 */
export function chart(props) {
  return props.at.length ? h(Chart, props) : h("p", { class: "empty" }, "The first figures are on their way.");
}

// Asks the command for a page's data, again and again. The command answers from its copy of the cluster.

const EVERY_MS = 2000;
const WHILE_LOADING_MS = 250;
const PATIENCE_MS = 30000;
/** After a slow answer it rests this many times as long, so that one page does not keep the command busy. */
const REST = 4;

/**
 * @template Data
 * @param {string} page
 * @param {Params} params
 * @returns {Promise<Reply<Data>>}
 */
export async function ask(page, params) {
  const response = await fetch(`api/${page}?${new URLSearchParams(params)}`, {
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  return await response.json();
}

/**
 * Keeps one answer fresh. At most one request is out, so a slider that is dragged asks only for where it is now.
 * @template Data
 */
export class Subscription {
  page = "";
  /** @type {Params} */
  params = {};
  timer = 0;
  isAsking = false;
  isStopped = false;

  /** @param {(reply: Reply<Data> | null, page: string, params: Params) => void} onReply gets null if none came */
  constructor(onReply) {
    this.onReply = onReply;
  }

  /**
   * @param {string} page
   * @param {Params} params
   */
  follow(page, params) {
    if (page === this.page && JSON.stringify(params) === JSON.stringify(this.params)) return;
    this.page = page;
    this.params = params;
    this.refresh();
  }

  stop() {
    this.isStopped = true;
    clearTimeout(this.timer);
  }

  async refresh() {
    if (this.isAsking || this.isStopped) return;
    clearTimeout(this.timer);
    const { page, params } = this;
    const began = performance.now();
    this.isAsking = true;
    /** @type {Reply<Data> | null} */
    const reply = await ask(page, params).catch(() => null);
    this.isAsking = false;
    if (this.isStopped) return;

    const isLoading = reply?.data === null && reply.error === null;
    const usual = Math.max(EVERY_MS, REST * Math.min(performance.now() - began, EVERY_MS));
    if (params !== this.params) this.timer = setTimeout(() => this.refresh());
    else this.rest(isLoading ? WHILE_LOADING_MS : usual);
    this.onReply(reply, page, params);
  }

  /**
   * A tab that nobody sees asks for nothing.
   * @param {number} milliseconds
   */
  rest(milliseconds) {
    this.timer = setTimeout(() => (document.hidden ? this.rest(WHILE_LOADING_MS) : this.refresh()), milliseconds);
  }
}

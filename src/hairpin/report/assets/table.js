const ROWS_A_PAGE = 10;
const COUNTS = ["Episode", "Agent", "Steps"];
const WORDS = ["Outcome", "Map"];

class EpisodeTable {
  constructor(root, episodes, player) {
    const part = (selector) => root.querySelector(selector);
    Object.assign(this, episodes, { player, body: part("tbody"), onlyFailed: part(".pager input"), part });
    Object.assign(this, { order: this.rows.map((_, row) => row), page: 0, chosen: null });
    this.headings = this.columns.map((name, column) => {
      const heading = html("th", { class: WORDS.includes(name) ? "" : "number" }, html("button", {}, name));
      heading.onclick = () => this.sort(column);
      return heading;
    });
    part("thead tr").append(html("th", { "aria-label": "Playback" }), ...this.headings);
    this.onlyFailed.onchange = () => this.turnTo(0);
    part(".back").onclick = () => this.turnTo(this.page - 1);
    part(".next").onclick = () => this.turnTo(this.page + 1);
    this.turnTo(0);
    this.choose(0);
  }

  sort(column) {
    const sign = this.headings[column].getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const heading of this.headings) heading.removeAttribute("aria-sort");
    this.headings[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const { compare } = new Intl.Collator("en", { numeric: true });
    this.order.sort((one, other) => {
      const [a, b] = [this.rows[one][column], this.rows[other][column]];
      if (a === null || b === null) return (a === null) - (b === null);
      return sign * (typeof a === "string" ? compare(a, b) : a - b);
    });
    this.turnTo(0);
  }

  turnTo(page) {
    const failed = new Set(this.failed);
    const listed = this.onlyFailed.checked ? this.order.filter((row) => failed.has(row)) : this.order;
    const [first, end] = [page * ROWS_A_PAGE, Math.min((page + 1) * ROWS_A_PAGE, listed.length)];
    this.page = page;
    this.body.replaceChildren(...listed.slice(first, end).map((row) => this.line(row)));
    this.part(".pager output").textContent = `${first + 1}–${end} of ${listed.length.toLocaleString("en")}`;
    const [back, next] = [this.part(".back"), this.part(".next")];
    const focused = document.activeElement;
    back.disabled = first === 0;
    next.disabled = end === listed.length;
    // A disabled button would take the keyboard's place in the page with it.
    if (focused.disabled) (focused === next ? back : next).focus();
  }

  line(row) {
    const cells = this.rows[row].map((value, column) => {
      const name = this.columns[column];
      if (name === "Outcome") return html("td", {}, ...outcomeLabel(value));
      if (name === "Map") return html("td", { class: "long", title: value }, value);
      return html("td", { class: "number" }, value?.toFixed(COUNTS.includes(name) ? 0 : 2).replace("-", "−") ?? "");
    });
    const mark = html("td", { class: "mark" }, this.clips[row] ? "▸" : "");
    const line = html("tr", { "data-row": row, tabindex: 0 }, mark, ...cells);
    line.classList.toggle("chosen", row === this.chosen);
    return line;
  }

  choose(row) {
    const [episode, agent, map, outcome] = ["Episode", "Agent", "Map", "Outcome"].map((name) => this.rows[row][this.columns.indexOf(name)]);
    const title = `Episode ${episode}` + (agent === undefined ? "" : `, agent ${agent}`) + (map ? ` on ${map}` : "");
    const hint = !this.clips[row] ? ["This one has no playback. "] : map && !this.clips[row].map ? ["Only its recorded actions can be shown. "] : [];
    const command = `${this.replay} ${episode}` + (agent === undefined ? "" : ` --agent ${agent}`);
    if (this.replay) hint.push("As a video: ", html("code", {}, command));
    this.chosen = row;
    for (const line of this.body.children) line.classList.toggle("chosen", Number(line.dataset.row) === row);
    this.player.load(this.clips[row], { title, outcome, failed: this.failed.includes(row), hint });
  }

  watch(row) {
    this.choose(row);
    this.player.root.scrollIntoView({ block: "nearest" });
    if (this.clips[row]) this.player.play();
  }
}

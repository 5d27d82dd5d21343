// The owner's marks: by position, true for failed, false for succeeded, and null for none.
// `awr review` saves each in the run folder. The file keeps them in the browser, for a command to be copied.

class Marks extends EventTarget {
  #key = `awr ${page.name} ${page.fingerprint}`;
  #history = [];
  values = [...page.marks];

  constructor() {
    super();
    // A mark gives way to a label that the run folder has been given since.
    for (const [position, [label, mark]] of Object.entries(page.served ? {} : this.#kept())) {
      if (page.marks[position] === label) this.values[position] = mark;
    }
  }

  #kept() {
    try {
      return JSON.parse(localStorage.getItem(this.#key)) ?? {};
    } catch {
      return {};
    }
  }

  async #save(position, mark) {
    if (page.served) {
      const response = await fetch(`marks/${position}/${mark}`, { method: "POST" }).catch(() => {
        throw new Error("awr review has stopped; start it again");
      });
      if (!response.ok) throw new Error(await response.text());
    } else {
      if (mark === null && page.marks[position] !== null) throw new Error("only awr review can take a saved label away");
      localStorage.setItem(this.#key, JSON.stringify({ ...this.#kept(), [position]: [page.marks[position], mark] }));
    }
    this.values[position] = mark;
    this.dispatchEvent(new CustomEvent("change", { detail: position }));
  }

  async set(position, mark) {
    const before = this.values[position];
    await this.#save(position, mark);
    this.#history.push([position, before]);
  }

  // Gives the position of the episode whose mark is taken back, if there is one.
  async undo() {
    if (!this.#history.length) return;
    await this.#save(...this.#history.at(-1));
    return this.#history.pop()[0];
  }

  get changed() {
    return this.values.some((mark, position) => mark !== page.marks[position]);
  }

  // An episode's verdict and reason, as they stand now.
  judge({ position, verdict, reason, labelled }) {
    const mark = this.values[position];
    if (mark !== null) return { verdict: mark ? "failed" : "succeeded", reason: "you marked it", settled: true };
    if (labelled === "by the owner") return { verdict: "unsure", reason: "your mark is gone, so awr will judge it again" };
    return { verdict, reason, settled: Boolean(labelled) };
  }

  idsOf(test) {
    const episodes = page.annotated.episodes.filter((episode) => test(this.values[episode.position], episode));
    return episodes.sort((a, b) => a.position - b.position).map(({ id }) => id);
  }

  // With both lists, the episodes in neither stay unlabelled.
  command(verb) {
    const list = (wanted) => this.idsOf((mark) => mark === wanted).join(",").replaceAll("'", "'\\''") || "none";
    const labels = !page.served && this.changed ? ` --failed '${list(true)}' --succeeded '${list(false)}'` : "";
    return `awr ${verb} ${page.target}${labels}`;
  }
}

const marks = new Marks();
const VERDICTS = { failed: "Failed", unsure: "Unsure", succeeded: "Succeeded" };

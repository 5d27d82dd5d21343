// The episode under review, and below it every episode's ending, the doubtful ones first.

function tile(episode, { cameras }, onclick) {
  const { width, height } = cameras[0];
  const src = page.served ? framesAddress(episode, 0, 192, [episode.frames - 1]) : episode.strip && stripAddress(episode);
  const image = src && element("img", { loading: "lazy", alt: "", style: `aspect-ratio: ${width} / ${height}`, src });
  const words = element("span", {});
  const node = element("button", { class: "episode", id: `episode-${episode.id}`, onclick }, image, words);
  function update() {
    const { verdict, reason, settled } = marks.judge(episode);
    const status = element("b", { class: verdict }, `${VERDICTS[verdict] ?? "Correction"}${settled ? " ✓" : ""}`);
    words.replaceChildren(`${episode.id}: `, status);
    node.title = reason;
  }
  update();
  return { episode, node, update };
}

function facts(episode, { fps, tasks }) {
  const { verdict, reason } = marks.judge(episode);
  const { id, frames, outcome, pauses, paused_seconds, setbacks } = episode;
  const figures = [
    `${(frames / fps).toFixed(1)} s`,
    pauses.length && `${counted(pauses.length, "pause")} (${paused_seconds.toFixed(1)} s)`,
    setbacks.length && counted(setbacks.length, "setback"),
    outcome !== null && `ending scored ${outcome.toFixed(2)} of 1`,
  ];
  return [
    element("h3", {}, `Episode ${id} `, element("span", { class: verdict }, VERDICTS[verdict])),
    element("p", { class: "reason" }, `${reason[0].toUpperCase()}${reason.slice(1)}.`),
    element("p", { class: "faint" }, element("q", { class: "task", dir: "auto" }, tasks[episode.task]), `, ${figures.filter(Boolean).join(", ")}`),
  ];
}

function episodesSection(annotated) {
  let tiles = annotated.episodes.map((episode) => tile(episode, annotated, () => open(episode.position)));
  const byPosition = new Map(tiles.map((it) => [it.episode.position, it]));
  const [about, stage, status] = [element("div", {}), element("div", {}), element("p", { role: "status" })];
  let current, video;
  function open(position, scrolls = true) {
    current?.node.removeAttribute("aria-current");
    current = byPosition.get(position);
    current.node.setAttribute("aria-current", "true");
    video = player(current.episode, annotated);
    about.replaceChildren(...facts(current.episode, annotated));
    stage.replaceChildren(video.node);
    if (scrolls) viewer.scrollIntoView();
  }
  const move = (by) => open((tiles[tiles.indexOf(current) + by] ?? current).episode.position);

  // Keys may come faster than they are saved, and each must meet the episode that the last one has left open.
  let queue = Promise.resolve();
  const inTurn = (action) => () => {
    queue = queue.then(action).catch((error) => status.replaceChildren(element("b", { class: "failed" }, `Not saved: ${error.message}`)));
  };
  async function mark(value) {
    const { position, id } = current.episode;
    await marks.set(position, value);
    const kept = page.served ? "Saved" : "Kept in this browser";
    status.textContent = `${kept}: episode ${id} ${{ true: "failed", false: "succeeded", null: "has no mark" }[value]}.`;
    move(value === null ? 0 : 1);
  }
  async function undo() {
    const position = await marks.undo();
    status.textContent = position === undefined ? "There is nothing to undo." : "Undone.";
    if (position !== undefined) open(position);
  }
  const actions = [
    ["Succeeded", "s", "S", () => mark(false)],
    ["Failed", "f", "F", () => mark(true)],
    ["No mark", "n", "N", () => mark(null)],
    ["Undo", "u", "U", undo],
    ["Previous", "arrowleft", "←", () => move(-1)],
    ["Next", "arrowright", "→", () => move(1)],
  ].map(([label, key, shown, action]) => ({ label, key, shown, act: inTurn(action) }));
  const buttons = actions.map(({ label, shown, act }) => element("button", { onclick: act }, `${label} `, element("kbd", {}, shown)));
  const viewer = element("div", { id: "viewer" }, about, stage, element("div", { class: "row actions" }, buttons), status);

  document.addEventListener("keydown", (event) => {
    const act = event.key === " " ? video.toggle : actions.find(({ key }) => key === event.key.toLowerCase())?.act;
    if (!act || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select, summary")) return;
    event.preventDefault();
    // No episode is marked unseen.
    const { top, bottom } = stage.getBoundingClientRect();
    if (bottom < 0 || top > innerHeight) viewer.scrollIntoView();
    else if (!event.repeat) act();
  });
  marks.addEventListener("change", ({ detail }) => byPosition.get(detail).update());

  const list = element("div", { class: "tiles" }, tiles.map(({ node }) => node));
  const orders = {
    "Worst first": () => 0,
    "By ending": (a, b) => (a.episode.outcome ?? 1) - (b.episode.outcome ?? 1),
    "By number": (a, b) => a.episode.position - b.episode.position,
  };
  function onchange({ target }) {
    tiles = [...byPosition.values()].sort(orders[target.value]);
    list.append(...tiles.map(({ node }) => node));
    target.blur();
  }
  const order = element("select", { "aria-label": "Order", onchange }, Object.keys(orders).map((text) => element("option", {}, text)));

  const names = { "top-awr": "the model's own progress, and top-awr's weights", calibrated: "awr's progress, and calibrated's weights" };
  const weightings = new Set([...(annotated.signal ? ["top-awr"] : []), "calibrated", ...annotated.distributions.map((it) => it.weighting)]);
  open((annotated.episodes.find((episode) => !marks.judge(episode).settled) ?? annotated.episodes[0]).position, false);
  return element(
    "section",
    { id: "episodes" },
    element("h2", {}, "Episodes"),
    viewer,
    legend([
      ...[...weightings].map((weighting) => [weighting, names[weighting] ?? weighting]),
      ["pause", "the arm stands still", "area"],
      ["setback", "progress is lost", "band"],
    ]),
    element("p", { class: "row" }, order, element("span", { class: "faint" }, "How each episode ends. ✓ is a label.")),
    list,
  );
}

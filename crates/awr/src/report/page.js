// The page, drawn from the data that report.rs puts in it.

const { name, annotated, training, evaluation } = JSON.parse(document.getElementById("data").textContent);
const FILM_FRAMES = 10;

function signalSection({ signal, verdict, caveats }) {
  const row = ({ video, voc, success_score, beaten }, i) => [
    video,
    voc.toFixed(2),
    success_score.toFixed(2),
    i ? `in ${beaten} of ${signal.episodes}` : "",
  ];
  return element(
    "section",
    { id: "signal", class: signal.sees_task ? "passed" : "" },
    element(
      "div",
      {},
      element("h2", {}, `Signal check ${signal.sees_task ? "passed" : "failed"}`),
      [verdict, ...caveats].map((text) => element("p", {}, text)),
    ),
    table(["Video", "VOC", "Final log p(True)", "Real ends higher"], signal.videos.map(row)),
  );
}

// Adds an episode's pictures and curves to its row.
function drawEpisode(row, episode, { fps, distributions }) {
  const { frames, strip, progress, weights } = episode;
  const along = (frame) => frame / Math.max(frames - 1, 1);
  const even = (values, top) => values.map((value, i) => [i / Math.max(values.length - 1, 1), value / top]);
  const at = (values, frame) => values[Math.round(along(frame) * (values.length - 1))].toFixed(2);
  const pauses = () => episode.pauses.map(([first, last]) => bar("pause", along(first), along(last)));
  const setbacks = episode.setbacks.map(([first, last]) => bar("setback", along(first), along(last), 0.1));

  const picture = new Image();
  const distance = (i, frame) => Math.abs(strip.frames[i] - frame);
  function paint(canvas, frame) {
    if (!picture.naturalWidth) return;
    const nearest = strip.frames.reduce((best, _, i) => (distance(i, frame) < distance(best, frame) ? i : best), 0);
    canvas.width = picture.naturalWidth;
    canvas.height = picture.naturalHeight / strip.frames.length;
    canvas.getContext("2d").drawImage(picture, 0, -nearest * canvas.height);
    canvas.dataset.frame = strip.frames[nearest];
  }

  const moment = element("canvas", { class: "moment" });
  const film = Array.from({ length: FILM_FRAMES }, () => element("canvas", { width: 0, height: 0 }));
  const caption = element("figcaption", {});
  const cursor = element("div", { class: "cursor" });
  let shown;
  function show(frame) {
    shown = Math.min(Math.max(Math.round(frame), 0), frames - 1);
    paint(moment, shown);
    cursor.style.left = `${100 * along(shown)}%`;
    const weight = weights.length ? `weight ${weights.map((column) => at(column, shown)).join(" / ")}` : "";
    const place = `${(shown / fps).toFixed(1)} s, progress ${at(progress, shown)}`;
    caption.replaceChildren(place, element("br", {}), weight);
    timeline.setAttribute("aria-valuenow", shown);
    timeline.setAttribute("aria-valuetext", place);
  }

  const largest = distributions[0]?.largest;
  const timeline = element(
    "div",
    {
      class: "timeline",
      role: "slider",
      tabindex: 0,
      "aria-label": `Time in episode ${episode.id}`,
      "aria-valuemax": frames - 1,
      onpointermove({ clientX }) {
        const { left, width } = timeline.getBoundingClientRect();
        show(((clientX - left) / width) * (frames - 1));
      },
      onkeydown({ key }) {
        const direction = { ArrowLeft: -1, ArrowRight: 1 }[key];
        if (direction) show(shown + direction * Math.ceil(frames / 50));
      },
    },
    element("div", { class: "film" }, film),
    plot(74, "progress, 0 to 1", [
      ...pauses(),
      ...setbacks,
      line("top-awr", episode.prefixes.map((frame, k) => [along(frame), episode.topreward[k]])),
      line("calibrated", even(progress, 1)),
    ]),
    plot(46, weights.length ? `weight, 0 to ${largest.toFixed(1)}` : "no weights", [
      ...pauses(),
      ...weights.map((column, i) => line(distributions[i].weighting, even(column, largest))),
    ]),
    cursor,
  );
  row.append(element("figure", {}, moment, caption), timeline);
  // The last frame shows best whether the task was done.
  show(frames - 1);
  if (!strip) return;
  picture.onload = () => {
    film.forEach((canvas, i) => paint(canvas, (i * (frames - 1)) / (FILM_FRAMES - 1)));
    show(shown);
  };
  picture.src = `data:image/jpeg;base64,${strip.jpeg}`;
}

function episodeRow(episode, { fps, tasks }) {
  const { id, verdict, reason, labelled, outcome, pauses, setbacks } = episode;
  const words = { failed: "Failed: ", unsure: "Unsure: ", succeeded: "Succeeded: " };
  const box = element("input", { type: "checkbox" });
  // --failed replaces the labels, so a new list starts from them.
  box.checked = labelled && verdict === "failed";
  const facts = element(
    "div",
    {},
    element("label", {}, box, ` Episode ${id}`),
    element("div", { class: `verdict ${verdict}` }, (words[verdict] ?? "") + reason),
    element("div", {}, `Outcome ${outcome?.toFixed(2) ?? "none"}, ${(episode.frames / fps).toFixed(1)} s`),
    pauses.length && element("div", {}, `${counted(pauses.length, "pause")}, ${episode.paused_seconds.toFixed(1)} s`),
    setbacks.length && element("div", {}, counted(setbacks.length, "setback")),
    element("div", { class: "task", dir: "auto", title: tasks[episode.task] }, tasks[episode.task]),
  );
  return { episode, box, node: element("article", { class: "episode", id: `episode-${id}` }, facts) };
}

function tools(rows, list) {
  const byNumber = (a, b) => a.episode.position - b.episode.position;
  const ids = (ticked) =>
    rows.filter(({ box }) => box.checked === ticked).sort(byNumber).map(({ episode }) => episode.id);
  // LeRobot takes one dataset at a time, so its lists are of the first.
  const forLerobot = (ticked) => `[${ids(ticked).filter(Number.isInteger).join(", ")}]`;
  const forms = {
    "--failed, for awr": () => `--failed ${ids(true).join(",") || "none"}`,
    "LeRobot's list of the ticked": () => forLerobot(true),
    "LeRobot's list of the others": () => forLerobot(false),
  };
  const orders = {
    "Worst first": () => 0,
    "By outcome": (a, b) => (a.episode.outcome ?? 1) - (b.episode.outcome ?? 1),
    "By number": byNumber,
  };
  const choice = (label, options, onchange) =>
    element("select", { "aria-label": label, onchange }, Object.keys(options).map((text) => element("option", {}, text)));

  const text = element("input", { readonly: "", "aria-label": "The list" });
  const status = element("span", { class: "faint", role: "status" });
  const form = choice("Copy as", forms, update);
  function update() {
    text.value = forms[form.value]();
    status.textContent = `${ids(true).length} ticked`;
  }
  async function copy() {
    text.select();
    try {
      await navigator.clipboard.writeText(text.value);
      status.textContent = "Copied";
    } catch {
      status.textContent = "Press Ctrl+C";
    }
  }
  const ticker = (label, ticks) => {
    const onclick = () => {
      rows.forEach((row) => (row.box.checked = ticks(row)));
      update();
    };
    return element("button", { onclick }, label);
  };
  const sort = ({ target }) => list.append(...[...rows].sort(orders[target.value]).map(({ node }) => node));
  const suspect = ({ episode }) => episode.verdict === "failed" && !episode.labelled;
  list.addEventListener("change", update);
  update();
  return element(
    "div",
    { class: "tools" },
    choice("Order", orders, sort),
    rows.some(suspect) && ticker("Tick those that look failed", (row) => row.box.checked || suspect(row)),
    ticker("Untick all", () => false),
    form,
    text,
    element("button", { onclick: copy }, "Copy"),
    status,
  );
}

function episodesSection(annotated) {
  const rows = annotated.episodes.map((episode) => episodeRow(episode, annotated));
  const list = element("div", {}, rows.map(({ node }) => node));
  // Only the rows near the screen hold pictures and curves, however many there are.
  const episodes = new Map(rows.map(({ node, episode }) => [node, episode]));
  const watcher = new IntersectionObserver(
    (changes) => {
      for (const { target, isIntersecting } of changes) {
        while (target.children.length > 1) target.lastChild.remove();
        if (isIntersecting) drawEpisode(target, episodes.get(target), annotated);
      }
    },
    { rootMargin: "800px" },
  );
  rows.forEach(({ node }) => watcher.observe(node));

  const names = { "top-awr": "TOPReward, and top-awr's weights", calibrated: "calibrated" };
  const weightings = new Set([...Object.keys(names), ...annotated.distributions.map(({ weighting }) => weighting)]);
  return element(
    "section",
    { id: "episodes" },
    element("h2", {}, "Episodes"),
    legend([
      ...[...weightings].map((weighting) => [weighting, names[weighting] ?? weighting]),
      ["pause", "pause", "area"],
      ["setback", "setback", "band"],
    ]),
    tools(rows, list),
    list,
  );
}

function weightsSection({ distributions }) {
  const histogram = ({ weighting, effective_sample_size, largest, shares }) => {
    const top = Math.max(...shares);
    return chart(
      `${weighting}: effective sample size ${effective_sample_size.toFixed(2)}`,
      `${(100 * top).toFixed(0)}% of frames`,
      shares.map((share, i) => bar(weighting, i / shares.length, (i + 0.85) / shares.length, share / top)),
      `weight ${largest.toFixed(1)}`,
    );
  };
  return element(
    "section",
    { id: "weights" },
    element("h2", {}, "Weights"),
    element("p", { class: "faint" }, "As training uses them. bc gives every frame 1, for an effective sample size of 1."),
    element("div", { class: "charts" }, distributions.map(histogram)),
  );
}

function trainingSection({ arms: weightings, train, held_out }) {
  const steps = Math.max(1, ...[...train, ...held_out].map(({ step }) => step));
  function curves(caption, points, key, level) {
    const top = Math.max(1e-9, level ?? 0, ...points.flatMap((point) => point[key]));
    // A round cap makes a single point visible.
    const of = (i) => {
      const own = points.filter((point) => Number.isFinite(point[key][i]));
      return [...own.slice(0, 1), ...own].map((point) => [point.step / steps, point[key][i] / top]);
    };
    const lines = weightings.map((weighting, i) => line(weighting, of(i), { "stroke-linecap": "round" }));
    if (level) lines.push(line("faint", [[0, level / top], [1, level / top]], { "stroke-dasharray": "4 4" }));
    return chart(caption, top.toPrecision(2), lines, `step ${steps}`);
  }
  const last = held_out.at(-1);
  const finalError = (i) => {
    const point = held_out.findLast(({ errors }) => Number.isFinite(errors[i]));
    return point ? `: final error ${point.errors[i].toFixed(3)}` : "";
  };
  return element(
    "section",
    { id: "training" },
    element("h2", {}, "Training"),
    element("p", { class: "faint" }, "A policy that has learned ends well below the dashed line. Only trials can tell which is better."),
    legend(weightings.map((weighting, i) => [weighting, weighting + finalError(i)])),
    element(
      "div",
      { class: "charts" },
      train.length && curves("Weighted loss", train, "loss"),
      last && curves("Action error (dashed: the mean action's)", held_out, "errors", last.mean_action_error),
    ),
  );
}

function evaluationSection({ model, episodes, methods, notes }) {
  const figure = (estimate) => {
    if (!estimate) return "-";
    const interval = `${estimate.low?.toFixed(2)} to ${estimate.high?.toFixed(2)}`;
    return [estimate.value.toFixed(2), estimate.low !== null && element("small", {}, interval)];
  };
  const row = ({ method, voc, success_auc, stage_error }) => [
    method,
    ...[voc.real, voc.frozen, voc.reversed, voc.wrong_instruction, success_auc, stage_error].map(figure),
  ];
  const about = `${counted(episodes, "episode")}, ${model}, 95% bootstrap intervals.`;
  return element(
    "section",
    { id: "evaluation" },
    element("h2", {}, "Evaluation"),
    element("p", { class: "faint" }, `${about} A VOC means something only where it is above its controls.`),
    table(["Method", "VOC", "Frozen", "Reversed", "Wrong instruction", "Success AUC", "Stage error"], methods.map(row)),
    notes.map((note) => element("p", { class: "faint" }, note)),
  );
}

const sections = [
  annotated && episodesSection(annotated),
  annotated?.distributions.length > 0 && weightsSection(annotated),
  training && trainingSection(training),
  evaluation && evaluationSection(evaluation),
].filter(Boolean);
const about = annotated
  ? `${counted(annotated.episodes.length, "episode")}, ${annotated.camera}, ${annotated.model}`
  : "No episodes are annotated; `awr annotate` lists them here, worst first.";
const link = ({ id, firstChild }) => element("a", { href: `#${id}` }, firstChild.textContent);
document.title = `${name}: awr report`;
fill(document.body, {}, [
  element(
    "header",
    {},
    element("h1", {}, name),
    element("span", { class: "faint" }, about),
    element("nav", {}, sections.map(link)),
  ),
  annotated?.signal && signalSection(annotated),
  sections,
]);

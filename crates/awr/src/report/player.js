// One episode's video from each camera, above its progress and weights. Frames come as strips: a JPEG with one
// under another. `awr review` makes them as they are needed, and the file has one for each episode.

const STRIP_FRAMES = 10;
const framesAddress = ({ position }, camera, side, frames) => `frames/${position}/${camera}/${side}/${frames}`;
const stripAddress = ({ strip }) => `data:image/jpeg;base64,${strip.jpeg}`;

function player(episode, { fps, cameras, distributions }) {
  const { frames, progress, weights } = episode;
  const last = frames - 1;
  const along = (frame) => frame / Math.max(last, 1);
  const even = (values, top) => values.map((value, i) => [i / Math.max(values.length - 1, 1), value / top]);
  const at = (values, frame) => values[Math.round(along(frame) * (values.length - 1))].toFixed(2);
  const pauses = () => episode.pauses.map(([first, end]) => bar("pause", along(first), along(end)));

  const step = Math.max(1, Math.round(fps / 10));
  const strips = new Map();
  function stripAt(camera, frame) {
    const first = frame - (frame % (step * STRIP_FRAMES));
    const shown = Array.from({ length: STRIP_FRAMES }, (_, i) => first + i * step).filter((other) => other <= last);
    const own = page.served ? (frame >= last ? [last] : shown) : episode.strip?.frames;
    const key = `${camera} ${own?.[0]}`;
    if (own && !strips.has(key)) {
      const image = Object.assign(new Image(), { onload: paint, onerror: paint });
      image.src = page.served ? framesAddress(episode, camera, 640, own) : stripAddress(episode);
      strips.set(key, { frames: own, image });
      // A long episode would fill the memory.
      if (strips.size > 60) strips.delete(strips.keys().next().value);
    }
    return strips.get(key);
  }

  const screens = cameras.map(({ key, width, height }) => ({
    canvas: element("canvas", { class: "screen", style: `aspect-ratio: ${width} / ${height}`, onclick: toggle }),
    caption: element("figcaption", {}, key),
    key,
  }));
  function paint() {
    screens.forEach(({ canvas, caption, key }, camera) => {
      const strip = stripAt(camera, Math.round(now));
      const isBroken = !strip || (strip.image.complete && !strip.image.naturalWidth);
      caption.textContent = isBroken ? `${key} cannot be read` : key;
      if (isBroken || !strip.image.complete) return;
      const distances = strip.frames.map((frame) => Math.abs(frame - now));
      const nearest = distances.indexOf(Math.min(...distances));
      [canvas.width, canvas.height] = [strip.image.naturalWidth, strip.image.naturalHeight / strip.frames.length];
      canvas.getContext("2d").drawImage(strip.image, 0, -nearest * canvas.height);
      canvas.dataset.frame = strip.frames[nearest];
    });
  }

  const cursor = element("div", { class: "cursor" });
  const place = element("span", { class: "faint" });
  let now;
  function show(frame) {
    now = Math.min(Math.max(frame, 0), last);
    const named = weights.map((column, i) => `, ${distributions[i].weighting} ${at(column, now)}`).join("");
    place.textContent = `${(now / fps).toFixed(1)} s: progress ${at(progress, now)}${named}`;
    cursor.style.left = `${100 * along(now)}%`;
    fill(timeline, { "aria-valuenow": Math.round(now), "aria-valuetext": place.textContent }, []);
    paint();
  }

  const button = element("button", { onclick: toggle });
  let playing;
  function stop() {
    playing = cancelAnimationFrame(playing);
    button.replaceChildren("Play ", element("kbd", {}, "space"));
  }
  function toggle() {
    if (playing) return stop();
    button.replaceChildren("Pause ", element("kbd", {}, "space"));
    if (now >= last) show(0);
    let before;
    playing = requestAnimationFrame(function tick(time) {
      const next = Math.min(now + (Math.min(time - (before ?? time), 200) / 1000) * fps, last);
      before = time;
      // Time waits for every camera.
      const ready = (frame) => screens.map((_, camera) => stripAt(camera, frame)?.image.complete ?? true).every(Boolean);
      if (ready(Math.round(next))) show(next);
      ready(Math.min(Math.round(next) + step * STRIP_FRAMES, last));
      if (now >= last || !node.isConnected) stop();
      else playing = requestAnimationFrame(tick);
    });
  }

  function seek({ clientX, buttons }) {
    const { left, width } = timeline.getBoundingClientRect();
    if (buttons) show(Math.round(((clientX - left) / width) * last));
  }
  const largest = distributions[0]?.largest;
  const timeline = element(
    "div",
    {
      class: "timeline",
      role: "slider",
      tabindex: 0,
      "aria-label": `Time in episode ${episode.id}`,
      "aria-valuemax": last,
      onpointerdown: seek,
      onpointermove: seek,
      onkeydown(event) {
        const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
        if (direction) show(now + direction * Math.ceil(frames / 50));
        if (direction) event.stopPropagation();
      },
    },
    plot(64, "progress, from the start (0) to done (1)", [
      ...pauses(),
      ...episode.setbacks.map(([first, end]) => bar("setback", along(first), along(end), 0.1)),
      line("top-awr", episode.prefixes.map((frame, k) => [along(frame), episode.topreward[k]])),
      line("calibrated", even(progress, 1)),
    ]),
    plot(48, weights.length ? `weight in training, 0 to ${largest.toFixed(1)}` : "no weights", [
      ...pauses(),
      ...weights.map((column, i) => line(distributions[i].weighting, even(column, largest))),
    ]),
    cursor,
  );
  const figures = screens.map(({ canvas, caption }) => element("figure", {}, canvas, caption));
  const node = element("div", {}, element("div", { class: "screens" }, figures), element("p", { class: "row" }, button, place), timeline);
  stop();
  // The last frame shows best whether the task was done.
  show(last);
  return { node, toggle };
}

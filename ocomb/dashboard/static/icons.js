// Line drawings on a grid of 24.

const SVG = "http://www.w3.org/2000/svg";
const PATHS = {
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  bees: "M12 8c2.5 0 4 2.5 4 6s-2 6-4 7c-2-1-4-3.5-4-7s1.5-6 4-6zM8 13h8M8.7 17h6.6M9.5 9C7 6.5 3 6.5 3 9.5S6 13 8 12M14.5 9C17 6.5 21 6.5 21 9.5S18 13 16 12M11 8L9.5 4M13 8l1.5-4",
  cycles: "M4 12a8 8 0 0114-5.3L20 9M20 4v5h-5M20 12a8 8 0 01-14 5.3L4 15M4 20v-5h5",
  hosts: "M12 3a9 9 0 100 18 9 9 0 000-18zM5.6 5.6l12.8 12.8",
  spending: "M5 20v-7M12 20V5M19 20V10",
  audit: "M6 3h9l4 4v14H6zM10 11h5M10 15h5",
  settings: "M4 7h9M17 7h3M4 17h3M11 17h9M15 5a2 2 0 100 4 2 2 0 000-4zM9 15a2 2 0 100 4 2 2 0 000-4z",
  check: "M5 12.5l4.5 4.5L19 7.5",
  key: "M8 11a4 4 0 100 8 4 4 0 000-8zM11 12l8-8M16 7l3 3",
  moon: "M20 14.5A8 8 0 019.5 4 8 8 0 1020 14.5z",
};

export function icon(name) {
  const [drawing, path] = ["svg", "path"].map((tag) => document.createElementNS(SVG, tag));
  drawing.setAttribute("viewBox", "0 0 24 24");
  drawing.setAttribute("aria-hidden", "true");
  path.setAttribute("d", PATHS[name]);
  drawing.append(path);
  return drawing;
}

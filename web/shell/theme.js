// The color scheme follows the system preference unless the user selects the opposite scheme.

const { style } = document.documentElement;

export function restoreTheme() {
  style.colorScheme = localStorage.getItem("theme") ?? "";
}

export function toggleTheme() {
  const systemIsDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const oppositeScheme = systemIsDark ? "light" : "dark";
  if (style.colorScheme === oppositeScheme) localStorage.removeItem("theme");
  else localStorage.setItem("theme", oppositeScheme);
  restoreTheme();
}

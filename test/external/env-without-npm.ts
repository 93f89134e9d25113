/** The environment without the `npm_*` variables of `npm run`, which would point a nested npm at this project. */
export const ENV_WITHOUT_NPM = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !name.startsWith("npm_")),
);

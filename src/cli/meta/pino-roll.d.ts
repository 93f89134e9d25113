declare module "pino-roll" {
  import type { EventEmitter } from "node:events";

  interface Options {
    file: string;
    frequency: "daily";
    dateFormat: string;
    size: string;
    limit: { count: number; removeOtherLogFiles: boolean } | undefined;
    mkdir: boolean;
    sync: boolean;
    maxLength: number;
  }

  export default function rollingFile(
    options: Options,
  ): Promise<EventEmitter & { write(line: string): boolean }>;
}

/** `address` is an IP literal as a socket reports it. A dual-stack socket writes IPv4 as `::ffff:a.b.c.d`. */
export function isLoopback(address: string): boolean {
  return address.startsWith("127.") || address === "::1" || address.startsWith("::ffff:127.");
}

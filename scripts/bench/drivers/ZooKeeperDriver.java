// Drives ZooKeeper with its own asynchronous client. Arguments: workload, addresses, warm-up ms, measured ms.

import org.apache.zookeeper.*;

final int KEYS = 100_000, CONNECTIONS = 8, IN_FLIGHT = 1024, CAS_IN_FLIGHT = 256;
final ZooKeeper[] clients = new ZooKeeper[CONNECTIONS];
final LongAdder completedCount = new LongAdder();
final Queue<Long> latencies = new ConcurrentLinkedQueue<>();
final AtomicLong lastSuccess = new AtomicLong(), longestPause = new AtomicLong();
volatile boolean measuring;

void main(String[] args) throws Exception {
  String workload = args[0];
  long warmUpMs = Long.parseLong(args[2]), measureMs = Long.parseLong(args[3]);
  for (int i = 0; i < CONNECTIONS; i++) {
    clients[i] = new ZooKeeper(args[1], 30_000, _ -> {});
    clients[i].exists("/", false);
  }
  switch (workload) {
    case "fill" -> printAndExit(fill());
    case "put" -> { for (int i = 0; i < IN_FLIGHT; i++) putForever(clients[i % CONNECTIONS]); }
    case "get" -> { for (int i = 0; i < IN_FLIGHT; i++) getForever(clients[i % CONNECTIONS]); }
    case "cas" -> { for (int i = 0; i < CAS_IN_FLIGHT; i++) swapForever(clients[i % CONNECTIONS], i, -1); }
    case "latency" -> putForever(clients[0]);
    case "steady" -> putSteadily(5000, false);
    case "pause" -> putSteadily(200, true);
    default -> throw new IllegalArgumentException(workload);
  }
  Thread.sleep(warmUpMs);
  long before = completedCount.sum(), start = System.nanoTime();
  measuring = true;
  IO.println("measuring");
  Thread.sleep(measureMs);
  if (workload.equals("pause")) {
    // Wait for writes to resume, for a minute at most.
    for (int waits = 0; System.nanoTime() - lastSuccess.get() > 50e6; waits++) {
      if (waits == 600) System.exit(1);
      Thread.sleep(100);
    }
    // The callback that ended the pause may not have recorded it yet.
    Thread.sleep(100);
  }
  printAndExit(switch (workload) {
    case "latency" -> percentileMs(0.5);
    case "steady" -> percentileMs(0.99);
    case "pause" -> longestPause.get() / 1e6;
    default -> (completedCount.sum() - before) * 1e9 / (System.nanoTime() - start);
  });
}

int fill() throws InterruptedException {
  Semaphore permits = new Semaphore(IN_FLIGHT);
  for (int key = 0; key < KEYS; key++) {
    permits.acquire();
    clients[key % CONNECTIONS].create(getPath(key), createValue(key), ZooDefs.Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT,
        (code, _, _, _) -> { check(code == 0); permits.release(); }, null);
  }
  permits.acquire(IN_FLIGHT);
  return KEYS;
}

void putForever(ZooKeeper client) {
  put(client, false, () -> putForever(client));
}

void putSteadily(int perSecond, boolean mayFail) {
  new Thread(() -> {
    long start = System.nanoTime();
    for (long sent = 0; ; LockSupport.parkNanos(1_000_000)) {
      while (sent < (System.nanoTime() - start) / 1e9 * perSecond) put(clients[(int) (sent++ % CONNECTIONS)], mayFail, () -> {});
    }
  }).start();
}

void put(ZooKeeper client, boolean mayFail, Runnable next) {
  int key = ThreadLocalRandom.current().nextInt(KEYS);
  long start = System.nanoTime();
  client.setData(getPath(key), createValue(key), -1, (code, _, _, _) -> {
    check(code == 0 || mayFail);
    if (code != 0) return;
    long now = System.nanoTime(), pause = now - lastSuccess.getAndSet(now);
    completedCount.increment();
    if (measuring) {
      latencies.add(now - start);
      longestPause.accumulateAndGet(pause, Math::max);
    }
    next.run();
  }, null);
}

void getForever(ZooKeeper client) {
  int key = ThreadLocalRandom.current().nextInt(KEYS);
  client.getData(getPath(key), false, (code, _, _, data, _) -> {
    check(code == 0 && data.length == 256 && ByteBuffer.wrap(data).getInt() == key);
    completedCount.increment();
    getForever(client);
  }, null);
}

void swapForever(ZooKeeper client, int key, int version) {
  client.setData(getPath(key), createValue(key), version, (code, _, _, stat) -> {
    check(code == 0);
    completedCount.increment();
    swapForever(client, key, stat.getVersion());
  }, null);
}

String getPath(int key) {
  return "/key" + (10_000_000 + key);
}

/** Returns random bytes that start with `key`, so that reads can be verified. */
byte[] createValue(int key) {
  byte[] value = new byte[256];
  ThreadLocalRandom.current().nextBytes(value);
  return ByteBuffer.wrap(value).putInt(key).array();
}

double percentileMs(double fraction) {
  long[] sorted = new ArrayList<>(latencies).stream().mapToLong(Long::longValue).sorted().toArray();
  return sorted[(int) ((sorted.length - 1) * fraction)] / 1e6;
}

void check(boolean ok) {
  if (ok) return;
  System.err.println("a ZooKeeper call failed or returned the wrong value");
  Runtime.getRuntime().halt(1);
}

void printAndExit(double measurement) {
  IO.println(measurement);
  Runtime.getRuntime().halt(0);
}

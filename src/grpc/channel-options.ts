import type { ChannelOptions } from "@grpc/grpc-js";

/** The bytes that a sender may have in flight before a window update. HTTP/2's default 64 KiB stalls large messages. */
export const FLOW_CONTROL_WINDOW_BYTES = 4 * 1024 * 1024;

export const KEEPALIVE_INTERVAL_MS = 1000;
export const KEEPALIVE_TIMEOUT_MS = 3000;

/**
 * Options for every outgoing grpc-js connection. They do not detect a server that accepts TCP and never responds: the
 * caller needs its own deadline, and must create a new channel when it expires.
 */
export function createChannelOptions(maxMessageBytes: number): ChannelOptions {
  return {
    "grpc.max_receive_message_length": maxMessageBytes,
    "grpc.max_send_message_length": maxMessageBytes,
    "grpc-node.flow_control_window": FLOW_CONTROL_WINDOW_BYTES,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
    // Without pings, a connection whose packets are dropped stays READY indefinitely.
    "grpc.keepalive_time_ms": KEEPALIVE_INTERVAL_MS,
    "grpc.keepalive_timeout_ms": KEEPALIVE_TIMEOUT_MS,
    "grpc.keepalive_permit_without_calls": 1,
    // Otherwise channels with equal options share a connection, and a new channel would reuse a stuck connection.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_http_proxy": 0,
    "grpc.service_config_disable_resolution": 1,
    "grpc.dns_min_time_between_resolutions_ms": 100,
    // grpc-js's retry layer buffers every sent message, and cannot know which requests are safe to retry.
    "grpc.enable_retries": 0,
    "grpc.enable_channelz": 0,
  };
}

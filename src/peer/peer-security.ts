import { createHmac, timingSafeEqual } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { isLoopback } from "../access/loopback.ts";
import { MetaError } from "../common/errors.ts";
import type { TlsMaterial } from "../transport/tls-material.ts";

export interface PeerSecuritySettings {
  /** The secret that this node proves when it dials. It is also accepted from other nodes. */
  readonly secret?: string | undefined;
  readonly acceptedSecrets: readonly string[];
  /** Whether a node with a secret rejects peers that have none. */
  readonly strict: boolean;
  readonly allowUnauthenticated: boolean;
}

/** The HMAC input of one stream's proofs. Each side chooses one nonce, so a recorded proof cannot be replayed. */
export interface Challenge {
  readonly path: string;
  readonly dialerNonce: Buffer;
  readonly listenerNonce: Buffer;
}

// These are HMAC input, so they must be equal in all releases.
const DIALER_LABEL = "raft-meta dialler";
const LISTENER_LABEL = "raft-meta listener";

const NO_PROOF = Buffer.alloc(0);

const CONFIG_HINT =
  "Add these lines to the config of every node, with one long random secret for all:\n" +
  '  [raft_config]\n  raft_secret = "..."\n' +
  "Or, on a trusted network, add this line at the top:\n  allow_unauthenticated = true";

/** Authenticates inbound and outbound streams of the Raft port. Every rejection has the code UNAUTHENTICATED. */
export class PeerSecurity {
  readonly tls: TlsMaterial | undefined;
  #settings: PeerSecuritySettings;
  readonly #listeners = new Set<() => void>();

  constructor(settings: PeerSecuritySettings, tls?: TlsMaterial) {
    this.tls = tls;
    this.#settings = settings;
  }

  /** A change reopens all inbound and outbound streams, so a removed secret stops working immediately. */
  reload(settings: PeerSecuritySettings): void {
    if (isDeepStrictEqual(settings, this.#settings)) return;
    this.#settings = settings;
    for (const listener of [...this.#listeners]) listener();
  }

  onChange(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** Returns this node's proof as the dialer, and a function that verifies the listener's proof. */
  createDialerProof(challenge: Challenge): {
    proof: Buffer;
    verifyListenerProof: (listenerProof: Buffer) => void;
  } {
    const { secret, strict } = this.#settings;
    return {
      proof: secret ? computeProof(secret, DIALER_LABEL, challenge) : NO_PROOF,
      verifyListenerProof(listenerProof) {
        if (!secret || (listenerProof.length === 0 && !strict)) return;
        if (isEqualInConstantTime(listenerProof, computeProof(secret, LISTENER_LABEL, challenge))) return;
        throw createUnauthenticatedError(
          "the peer did not prove that it knows raft_secret. Give it the same raft_secret, " +
            "or set raft_secret_strict = false here until every node has it.",
        );
      },
    };
  }

  /** Whether to accept messages from a dialer or listener at IP `address` whose proof has already been checked. */
  acceptsMessagesFrom(address: string): boolean {
    const { secret, allowUnauthenticated } = this.#settings;
    // With a CA, TLS has already rejected every peer whose certificate the CA did not sign.
    return (
      Boolean(secret) || this.tls?.options.ca !== undefined || allowUnauthenticated || isLoopback(address)
    );
  }

  /**
   * Verifies a dialer's proof, and returns this node's proof as the listener. An HMAC of a secret is returned only to a
   * dialer that has proved that it knows the secret.
   */
  verifyDialer(address: string, challenge: Challenge, proof: Buffer): Buffer {
    const { secret, acceptedSecrets, strict } = this.#settings;
    const matchedSecret = [secret, ...acceptedSecrets].find(
      (candidate) =>
        candidate && isEqualInConstantTime(proof, computeProof(candidate, DIALER_LABEL, challenge)),
    );
    if (matchedSecret) return computeProof(matchedSecret, LISTENER_LABEL, challenge);

    if (secret && proof.length > 0) {
      throw createUnauthenticatedError(
        "the nodes have different values of raft_secret. Give them the same one, " +
          "or list the caller's in raft_accepted_secrets while you change it.",
      );
    }
    if (secret && strict) {
      throw createUnauthenticatedError(
        "this Raft port accepts only callers that know its secret. Add these lines to the caller's config:\n" +
          '  [raft_config]\n  raft_secret = "<the cluster\'s secret>"',
      );
    }
    if (this.acceptsMessagesFrom(address)) return NO_PROOF;
    throw createUnauthenticatedError(
      `this Raft port has no credentials configured, so it serves only its own host, not ${address}. ${CONFIG_HINT}`,
    );
  }
}

function computeProof(secret: string, label: string, challenge: Challenge): Buffer {
  return createHmac("sha256", secret)
    .update(`${label} ${challenge.path}`)
    .update(challenge.dialerNonce)
    .update(challenge.listenerNonce)
    .digest();
}

function isEqualInConstantTime(a: Buffer, b: Buffer): boolean {
  return a.length === b.length && timingSafeEqual(a, b);
}

function createUnauthenticatedError(message: string): MetaError {
  return new MetaError("UNAUTHENTICATED", message);
}

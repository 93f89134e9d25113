# From the project's root: docker build -f deploy/docker/Dockerfile -t raft-meta .

FROM node:26-slim AS build
WORKDIR /source
COPY . .
RUN npm ci && npm pack --ignore-scripts && npm prune --omit=dev --ignore-scripts
RUN mkdir /app && tar -xzf raft-meta-*.tgz -C /app --strip-components=1 && mv node_modules /app/

FROM node:26-slim
COPY --from=build /app /opt/raft-meta
COPY deploy/docker/meta.toml /etc/raft-meta/meta.toml
RUN ln -s /opt/raft-meta/bin/meta.cjs /usr/local/bin/meta \
  && ln -s /opt/raft-meta/bin/metactl.cjs /usr/local/bin/metactl \
  && install -d -m 700 -o node -g node /data
ENV METASRV_CONFIG_FILE=/etc/raft-meta/meta.toml
# The image's `node` user, by number so that Kubernetes can tell that it is not root.
USER 1000:1000
WORKDIR /data
VOLUME /data
# gRPC, admin and Raft.
EXPOSE 9191 28002 28004
ENTRYPOINT ["meta"]
CMD ["--single"]

# Put a `subjail` binary beside this file. BASE needs `git`, and whatever your project builds with.
ARG BASE=buildpack-deps:bookworm
FROM $BASE
COPY subjail /usr/local/bin/
RUN echo 'dev:x:1000:1000::/home/dev:/bin/bash' >>/etc/passwd && echo 'dev:x:1000:' >>/etc/group \
    && mkdir /home/dev && chown 1000:1000 /home/dev
USER dev

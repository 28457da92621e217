# See docs/container.md.
name: edgegmm

services:
  edgegmm:
    build: .
    restart: unless-stopped
    init: true
    environment:
      EDGEGMM_BASE_TOPIC: edgegmm/container # give each host that shares a broker its own
    volumes:
      - ./container-config:/etc/edgegmm:ro # the directory, since an editor's save replaces the file
      - state:/var/lib/edgegmm
      - kernels:/var/cache/edgegmm
    extra_hosts:
      - host.docker.internal:host-gateway # for a broker on this host
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ulimits:
      core: 0 # a core dump would hold passwords and images
    logging:
      driver: local # rotates; the default driver does not

    # The tuning page, with `web: {listen: "0.0.0.0:8765", password: ...}`:
    # ports: ["127.0.0.1:8765:8765"]

    # A USB camera. The number is the host's `video` group: getent group video
    # devices: [/dev/video0]
    # group_add: ["44"]

volumes:
  state:
  kernels:

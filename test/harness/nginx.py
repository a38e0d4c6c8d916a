"""nginx on loopback, which puts TLS and HTTP/2 in front of a scripted service."""

import shutil

from harness import cache
from harness.system import CommandError, Daemon, free_port, is_open, make_directory, start_daemon
from harness.wait import wait_until

# test/run.sh unpacks it there.
PROGRAM = cache.DIRECTORY / "nginx/usr/sbin/nginx"

CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 8192; }}
http {{
    access_log off;
    {temporary_paths}
    upstream service {{ server 127.0.0.1:{upstream} max_fails=0; keepalive 256; }}
    server {{
        listen 127.0.0.1:{port} ssl http2;
        ssl_certificate {certificate};
        ssl_certificate_key {key};
        {directives}
        location / {{
            proxy_pass http://service;
            proxy_http_version 1.1;
            proxy_buffering off;
            proxy_next_upstream off;
            proxy_set_header Connection "";
            proxy_set_header X-Protocol $server_protocol;
            proxy_set_header X-Connection $connection;
            proxy_set_header X-Client $ssl_client_s_dn;
        }}
    }}
}}
"""


class Nginx(Daemon):
    """The service learns of the client from the headers x-protocol, x-connection and x-client."""

    def __init__(self, scratch, service, certificate, key, directives=""):
        self.directory = make_directory(scratch, "nginx")
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.process = None
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.directory / "nginx.conf").write_text(
            CONFIGURATION.format(
                temporary_paths=" ".join(f"{kind}_temp_path {kind};" for kind in kinds),
                upstream=service.port,
                port=self.port,
                certificate=certificate,
                key=key,
                directives=directives,
            )
        )

    def start(self):
        log = self.directory / "log"
        command = [PROGRAM, "-p", self.directory, "-c", "nginx.conf", "-e", "stderr"]
        self.process = start_daemon(command, log, orphan_signal="KILL")

        def listening():
            if self.process.poll() is not None:
                raise CommandError(f"nginx has exited:\n{log.read_text()}")
            return is_open(self.port)

        wait_until(listening, "nginx to listen")

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def destroy(self):
        self.kill()
        shutil.rmtree(self.directory)

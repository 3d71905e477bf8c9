#!/bin/sh
# moto_server, but with each reply in one piece, as AWS sends it.
#
# moto writes the head and then the body. If a busy machine holds up the engine's sending thread until the head has
# come, the AWS SDK drops the connection before the body, and sends the request again. A lock's second PutItem then
# meets the row of its first, and the engine fails on its own lock.
set -eu
server=$(command -v moto_server) || { echo "moto_server: not found" >&2; exit 127; }
exec "$(dirname "$server")/python" -c '
from moto import server

class Handler(server.MotoRequestHandler):
    wbufsize = 1 << 16

    def handle_expect_100(self):
        proceeds = super().handle_expect_100()
        self.wfile.flush()
        return proceeds

server.MotoRequestHandler = Handler
server.main()
' "$@"

from trainshed.cli.arguments import start

raise SystemExit(start())

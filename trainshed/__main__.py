from trainshed.cli import start

raise SystemExit(start())

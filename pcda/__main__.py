from pcda.cli import main

raise SystemExit(main())

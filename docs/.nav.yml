# A page that is not named here follows the others of its folder.
nav:
  - README.md
  - tutorial.md
  - Guides:
      - guides/agents.md
      - guides/scenarios.md
      - guides/traces.md
      - guides/console.md
      - guides/deployment.md
      - guides/*.md
  - Explanations:
      - explanations/*.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/*.md
      - wire.md
  - "*.md"

# A Slack app for a quest. See docs/slack.md.
display_information:
  name: Quest
  description: Mention me to start a game in a thread.
features:
  bot_user:
    display_name: quest
    always_online: true
  slash_commands:
    # The same as reset_user_command. No other app in the workspace should use it.
    - command: /quest-reset
      description: Delete a player's saved game (admins only)
      usage_hint: "@someone"
      should_escape: true # So that the mention arrives as a user id.
oauth_config:
  scopes:
    bot:
      - app_mentions:read
      - channels:history
      - chat:write
      - chat:write.customize
      - commands
      - reactions:write
      - users:read
settings:
  event_subscriptions:
    bot_events:
      - app_mention
      - message.channels
  interactivity:
    is_enabled: true
  socket_mode_enabled: true
  org_deploy_enabled: false
  token_rotation_enabled: false

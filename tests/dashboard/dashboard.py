"""Drives the dashboard in headless Chromium. Arguments: the onecron program, and a directory for screenshots."""

import sys
from pathlib import Path

import acting
import entering
import looking
from stage import staged


def main() -> None:
    program, shots = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
    shots.mkdir(parents=True, exist_ok=True)

    with staged(program, program.parent / "examples" / "month") as stage:
        token = stage.token("on-call", "read,operate,apply")
        looking.all_nine_failures_are_on_the_first_screen(stage, token)
        looking.every_page_fits_in_light_dark_and_narrow(stage, token, shots)

        entering.onecron_ui_needs_no_sign_in_and_lets_no_other_site_act(stage)
        entering.a_teams_reader_signs_in_sees_only_the_team_and_signs_out(stage, shots)
        entering.the_manuals_proxy_signs_people_in(stage)

        for check in [
            looking.filters_are_in_the_address_and_the_grid_shows_trouble,
            looking.a_job_has_its_chain_durations_options_and_changes,
            looking.the_coming_day_names_its_crowded_minutes_and_times_name_their_zone,
            looking.it_follows_events_and_does_not_poll,
            acting.a_job_is_run_killed_and_paused_by_keyboard_and_under_a_name,
            acting.a_run_whose_answer_is_lost_is_not_started_again,
            acting.a_rerun_mends_a_chain_and_the_failure_stays_in_the_grid,
            acting.hostile_text_stays_text,
        ]:
            page = stage.signed_in(token)
            check(stage, page)
            page.close()

        entering.it_says_when_the_majority_or_the_node_is_gone(stage, token)
    print("the dashboard works")


if __name__ == "__main__":
    main()

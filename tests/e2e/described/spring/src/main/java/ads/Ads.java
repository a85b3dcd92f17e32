package ads;

import jakarta.validation.constraints.DecimalMin;
import jakarta.validation.constraints.NotNull;
import java.util.Map;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RestController;

/** A small decision service, whose description springdoc serves. */
@SpringBootApplication
@RestController
public class Ads {
  public enum Action { no_ad, pod_1 }

  public record Posterior(
      @NotNull @DecimalMin(value = "0", inclusive = false) Double alpha,
      @NotNull @DecimalMin(value = "0", inclusive = false) Double beta) {}

  public record Request(@NotNull String policy_variant, Map<String, Posterior> posteriors) {}

  public record Decision(Action action) {}

  @PostMapping("/v1/decide")
  public Decision decide(@RequestBody Request request) {
    return new Decision(Action.no_ad);
  }

  public static void main(String[] arguments) {
    SpringApplication.run(Ads.class, arguments);
  }
}

#include "eaves/base/secrets.h"

#include <gtest/gtest.h>

#include <random>

#include "eaves/base/text.h"

namespace eaves {
namespace {

using Words = std::vector<std::string>;

std::string masked(const Words& command) { return joined(Secrets(command).masked(command), " "); }

TEST(Secrets, AValueIsMaskedByItsName) {
  EXPECT_EQ(masked({"train.py", "--hub_token", "abc", "--lr", "3"}), "train.py --hub_token *** --lr 3");
  EXPECT_EQ(masked({"env", "API_KEY=two words", "PGPASSWORD=x", "run"}), "env API_KEY=*** PGPASSWORD=*** run");
  EXPECT_EQ(masked({"--wandb.apiKey=x", "+db.password='a b'"}), "--wandb.apiKey=*** +db.password=***");
  EXPECT_EQ(masked({"--pwd", "a", "--pass", "b", "API_KEY_PROD=c"}), "--pwd *** --pass *** API_KEY_PROD=***");
  EXPECT_EQ(masked({"sh", "-c", "run --token \\\n  abc --lr 3"}), "sh -c run --token \\\n  *** --lr 3");
  EXPECT_EQ(masked({"--export=HF_TOKEN=x"}), "--export=HF_TOKEN=***");
  EXPECT_EQ(masked({"--config", R"({"client_secret": "a b", "n": 1})"}),
            R"(--config {"client_secret": "***", "n": 1})");
  EXPECT_EQ(masked({"sh", "-c", R"(run "{\"api_key\":\"abc\", \"n\": 1}")"}),
            R"(sh -c run "{\"api_key\":\"***\", \"n\": 1}")");
  EXPECT_EQ(masked({"-H", "Authorization: Bearer abc"}), "-H Authorization: Bearer ***");
  EXPECT_EQ(masked({"sh", "-c", "SECRET=x python train.py --password 'a b' --lr 3"}),
            "sh -c SECRET=*** python train.py --password '***' --lr 3");
}

TEST(Secrets, AValueIsMaskedByItsShape) {
  const std::string random = "aB3dE6gH9jK2mN5pQ8sT";
  EXPECT_EQ(masked({"login", "hf_" + random, "--with=sk-proj-" + random}), "login *** --with=***");
  EXPECT_EQ(masked({"--key", random}), "--key ***");
  EXPECT_EQ(masked({"db://ann:p@s/s@host/x", "db://ann:a/b@host", "redis://:pw@host:6379"}),
            "db://ann:***@host/x db://ann:***@host redis://:***@host:6379");
  EXPECT_EQ(masked({"db://ann:p@ss@host/x"}), "db://ann:***@host/x");
  EXPECT_EQ(masked({"https://" + random + "@host/repo"}), "https://***@host/repo");
  EXPECT_EQ(masked({"https://host/data?sv=1&sig=" + random + "&sp=r"}), "https://host/data?sv=1&sig=***&sp=r");
}

TEST(Secrets, OrdinaryArgumentsStay) {
  for (const std::string_view line :
       {"--eos_token </s> --max-tokens 4096 --tokenizer gpt2 --tokenizer_name meta-llama/Llama-3.1-8B-Instruct",
        "--json-key text --use_auth_token True --token-file /run/token --use_auth_token --bf16",
        "--data hf://datasets/a/b@main --store http://host:8080/a@b ssh://git@host/repo hf_checkpoint_folder",
        "TOKENIZERS_PARALLELISM=false PWD=/work sk-learn --revision 0123456789abcdef0123456789abcdef01234567"}) {
    const std::vector<std::string_view> words = split_list(line, ' ');
    EXPECT_EQ(masked(Words(words.begin(), words.end())), line);
  }
  EXPECT_EQ(Secrets().masked("ValueError: Invalid token: try again"), "ValueError: Invalid token: try again");
}

TEST(Secrets, NoneSurvivesInACommandOrInOutputThatRepeatsIt) {
  constexpr std::string_view kLetters = "abcXYZ019 '\"\\&;,=:/@#%+_.()";
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int round = 0; round < 500; ++round) {
    std::string secret = "q";
    while (secret.size() < 12) secret += kLetters[random() % kLetters.size()];
    for (const Words& command : {Words{"--password", secret}, Words{"--token=" + secret}, Words{"MY_KEY=" + secret}}) {
      EXPECT_TRUE(masked(command).ends_with("***")) << secret;
      EXPECT_EQ(Secrets(command).masked("refused " + secret + " twice"), "refused *** twice");
    }
  }
}

TEST(HomeFolders, BecomeATilde) {
  EXPECT_EQ(without_home_folders("/home/ann/run: A100"), "~/run: A100");
  EXPECT_EQ(without_home_folders("--data=/nfs/home/ann.b/x '/Users/bo' a/b"), "--data=~/x '~' a/b");
  EXPECT_EQ(without_home_folders("/homework/a site/home/index 1/2"), "/homework/a site/home/index 1/2");
}

}  // namespace
}  // namespace eaves
